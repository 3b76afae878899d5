"""A labelling job: find the parts that the output folder lacks, have them labelled, and write them."""

import logging
from collections.abc import Callable, Generator, Sequence, Set
from contextlib import AbstractContextManager, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from tutelage.workflows.label.corpus import Corpus, Reading, input_files
from tutelage_core.data.labeled import (
    MANIFEST,
    PIECE_ROWS,
    Identity,
    LabeledManifest,
    LabeledSet,
    is_sound,
    part_path,
)
from tutelage_core.progress import progress
from tutelage_core.storage import atomic
from tutelage_core.tables import TableOptions
from tutelage_trainer.runs.folder import Layout, claim

log = logging.getLogger("tutelage")


@dataclass(frozen=True)
class LabelJob:
    inputs: Sequence[str]
    out: Path
    table: TableOptions = field(default_factory=TableOptions)
    part_rows: int = PIECE_ROWS
    overwrite: bool = False


class PartLabeller(Protocol):
    teacher: Identity

    def label(self, corpus: Corpus, wanted: Set[int], teacher: Identity) -> Generator[tuple[int, bytes]]:
        """The number and the Parquet file of each wanted part, in any order."""


class LabelResult(NamedTuple):
    labeled: LabeledSet
    fresh_rows: int


def label(job: LabelJob, open_labeller: Callable[[], AbstractContextManager[PartLabeller]]) -> LabelResult:
    with input_files(job.inputs, job.out) as files, open_labeller() as labeller:
        pairs = labeller.teacher.task.pairs or job.table.pair_column is not None
        teacher = replace(labeller.teacher, task=replace(labeller.teacher.task, pairs=pairs))
        corpus = Corpus(Reading(files, job.table, pairs, job.part_rows))
        manifest = LabeledManifest(teacher, corpus.digest, corpus.rows, job.part_rows)
        written = sorted(path.name for path in job.out.glob(f"part-{'[0-9]' * 7}.parquet"))
        layout = Layout("label", "_job.json", (MANIFEST, *written))
        with claim(job.out, asdict(manifest), overwrite=job.overwrite, layout=layout):
            fresh_rows = _fill(job.out, manifest, corpus, labeller)
            manifest.write(job.out)
            return LabelResult(LabeledSet(job.out), fresh_rows)


def _fill(out: Path, manifest: LabeledManifest, corpus: Corpus, labeller: PartLabeller) -> int:
    missing = frozenset(number for number in range(manifest.parts) if not is_sound(out, number, manifest))
    if not missing:
        return 0
    fresh_rows = sum(len(manifest.rows_of(number)) for number in missing)
    done = manifest.rows - fresh_rows
    log.info("Labelling %s rows%s.", f"{fresh_rows:,}", f"; {done:,} are done already" if done else "")
    with (
        progress("Labelling", manifest.rows, done) as advance,
        closing(labeller.label(corpus, missing, manifest.teacher)) as files,
    ):
        for number, content in files:
            with atomic(part_path(out, number)) as scratch:
                scratch.write_bytes(content)
            advance(len(manifest.rows_of(number)))
    return fresh_rows
