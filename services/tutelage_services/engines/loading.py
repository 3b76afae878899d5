"""The one way to get an engine. Each kind is imported when needed, since a student has no tokenizers."""

from pathlib import Path

from tutelage_core.errors import EngineError
from tutelage_core.student.bundle import find_bundle
from tutelage_services.engines.base import Engine, EngineOptions


def load_engine(model: str, options: EngineOptions) -> Engine:
    """`model` is a student, a Hugging Face folder, a folder with an ONNX classifier, or a Hub id."""
    if bundle := find_bundle(Path(model).expanduser()):
        from tutelage_services.engines.student import StudentEngine

        return StudentEngine(bundle, options)
    from tutelage_services.engines.teacher import TeacherEngine

    try:
        return TeacherEngine(model, options)
    except MemoryError as error:
        raise EngineError(
            f"Out of memory while loading {model}. Free some, or use another --device."
        ) from error
