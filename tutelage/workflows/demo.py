"""The whole job on the example data that ships in the package."""

from pathlib import Path

from tutelage.workflows.distill import distill
from tutelage_trainer.results import DistillResult

EXAMPLE_DATA = Path(__file__).parent.parent / "example_data"
# None of these is in the example data.
NEW_TEXTS = (
    "A tender, beautifully acted story.",
    "Two hours of tedious, incoherent noise.",
    "The staff were lovely and the food was delicious.",
    "It broke after a week and support was useless.",
)


def distill_examples(teacher: str, out: Path, *, budget: int, overwrite: bool) -> DistillResult:
    return distill(
        out=out,
        teacher=teacher,
        train=EXAMPLE_DATA / "train.tsv",
        dev=EXAMPLE_DATA / "dev.tsv",
        unlabeled=EXAMPLE_DATA / "unlabeled.txt",
        budget=budget,
        overwrite=overwrite,
    )
