"""The folder that holds a student: its manifest, vocabulary, graph and weights."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from tutelage_core.column_names import ColumnNames
from tutelage_core.errors import FormatError, ModelError
from tutelage_core.options import Split
from tutelage_core.storage import check_format, previous
from tutelage_core.student.featuriser import Featuriser
from tutelage_core.tasks import Task

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
VOCABULARY = "vocabulary.json"
GRAPH = "model.onnx"
WEIGHTS = "weights.safetensors"
RUN_BUNDLE = "student"  # its name in a run folder


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    task: Task
    student: str
    width: int
    max_length: int  # in words
    split: Split
    fallback_threshold: float | None = None
    teacher_labels: tuple[str, ...] | None = None  # the teacher's names for the same columns
    teacher_fingerprint: str | None = None
    teacher_max_length: int | None = None  # in tokens
    columns: ColumnNames | None = None  # of the table that it was trained on
    provenance: dict[str, Any] = {}
    sha256: dict[str, str] = {}  # of the other files


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    featuriser: Featuriser

    @property
    def size_bytes(self) -> int:
        return sum((self.path / name).stat().st_size for name in (MANIFEST, VOCABULARY, GRAPH, WEIGHTS))


def find_bundle(path: str | Path) -> Path | None:
    """The bundle at `path` or in the run folder `path`, if there is one."""
    path = Path(path).expanduser()
    for folder in (path, path / RUN_BUNDLE):
        for candidate in (folder, previous(folder)) if folder.name else (folder,):
            if (candidate / MANIFEST).is_file() and not (candidate / "config.json").exists():
                return candidate
    return None


def open_bundle(path: str | Path) -> Bundle:
    folder = find_bundle(path)
    if folder is None:
        raise ModelError(
            f"There is no student in {path}. Give the --out folder of a finished `tutelage distill`."
        )
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        check_format(f"The student {folder}", version, FORMAT_VERSION)
        manifest = Manifest.model_validate(fields)
        for name, digest in _digests(folder).items():
            if manifest.sha256.get(name) != digest:
                raise ValueError(f"{name} is cut or changed")
        vocabulary = json.loads((folder / VOCABULARY).read_bytes())
    except (OSError, ValueError, ValidationError) as error:
        raise FormatError(f"The student {folder} is damaged ({error}). Copy or train it again.") from error
    return Bundle(folder, manifest, Featuriser(vocabulary, manifest.max_length, manifest.split))


def seal_bundle(folder: Path, manifest: Manifest, featuriser: Featuriser) -> None:
    """Add the vocabulary and the manifest to a folder that holds the graph and the weights."""
    # One line, so that no checkout's line endings change its digest.
    words = json.dumps(list(featuriser.vocabulary), ensure_ascii=False, separators=(",", ":"))
    (folder / VOCABULARY).write_text(words, encoding="utf-8")
    sealed = manifest.model_copy(update={"sha256": _digests(folder)})
    (folder / MANIFEST).write_text(sealed.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _digests(folder: Path) -> dict[str, str]:
    return {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in (VOCABULARY, GRAPH, WEIGHTS)
    }
