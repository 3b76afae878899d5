"""Labels parts through the client, from a served teacher, its replicas, or a model started for the job."""

from collections import deque
from collections.abc import Generator, Iterator, Set
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from tutelage.workflows.label.corpus import Corpus
from tutelage.workflows.options import TeacherOptions
from tutelage.workflows.teacher import open_teacher
from tutelage_core.data.labeled import Identity, Part
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer.labels.labeller import identify

# The teacher works on the next part while the last is written and the one after is read.
_PARTS_IN_FLIGHT = 2


class ClientLabeller:
    def __init__(self, client: TeacherClient) -> None:
        self._client = client
        self.teacher = identify(client)

    def label(self, corpus: Corpus, wanted: Set[int], teacher: Identity) -> Generator[tuple[int, bytes]]:
        def ask(part: Part) -> tuple[int, bytes]:
            answers = self._client.label(part.texts, part.pairs)
            marks = answers.token_counts, answers.truncated, answers.failed
            return part.number, part.encode(teacher, answers.logits, *marks)

        pool = ThreadPoolExecutor(_PARTS_IN_FLIGHT)
        ahead: deque[Future[tuple[int, bytes]]] = deque()
        try:
            for part in corpus.parts(wanted):
                ahead.append(pool.submit(ask, part))
                if len(ahead) > _PARTS_IN_FLIGHT:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            # Ctrl-C must not wait for the teacher. Closing the client ends the calls under way.
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def open_local(options: TeacherOptions, threads: int | None = None) -> Iterator[ClientLabeller]:
    with open_teacher(options, threads=threads) as client:
        client.info().check_labels()
        yield ClientLabeller(client)
