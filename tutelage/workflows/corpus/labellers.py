"""Labels parts through the client, from a served teacher, its replicas, or a model started for the job."""

from collections.abc import Generator, Iterator, Set
from contextlib import contextmanager
from typing import Protocol

from tutelage.workflows.corpus.parts import Corpus
from tutelage.workflows.corpus.workers import on_threads
from tutelage.workflows.options import TeacherOptions
from tutelage.workflows.teacher import open_teacher
from tutelage_core.data.labeled import Identity, Part
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer.labels.labeller import identify

# The teacher works on the next part while the last is written and the one after is read.
_PARTS_IN_FLIGHT = 2


class PartLabeller(Protocol):
    teacher: Identity

    def label(self, corpus: Corpus, wanted: Set[int], teacher: Identity) -> Generator[tuple[int, bytes]]:
        """The number and the Parquet file of each wanted part, in any order."""


class ClientLabeller:
    def __init__(self, client: TeacherClient) -> None:
        self._client = client
        self.teacher = identify(client)

    def label(self, corpus: Corpus, wanted: Set[int], teacher: Identity) -> Generator[tuple[int, bytes]]:
        def ask(part: Part) -> tuple[int, bytes]:
            answers = self._client.label(part.texts, part.pairs)
            marks = answers.token_counts, answers.truncated, answers.failed
            return part.number, part.encode(teacher, answers.logits, *marks)

        return on_threads(ask, corpus.parts(wanted), _PARTS_IN_FLIGHT)


@contextmanager
def open_local(options: TeacherOptions, threads: int | None = None) -> Iterator[ClientLabeller]:
    with open_teacher(options, threads=threads) as client:
        client.info().check_labels()
        yield ClientLabeller(client)
