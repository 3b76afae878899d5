"""The one way to get a teacher."""

from pathlib import Path
from typing import Any

from tutelage_core.errors import EngineError
from tutelage_core.student.bundle import find_bundle, open_bundle
from tutelage_services.settings import EngineOptions
from tutelage_services.teachers.base import Teacher
from tutelage_services.teachers.classifier import ClassifierTeacher
from tutelage_services.teachers.student import StudentTeacher


def load_teacher(model: str, options: EngineOptions) -> Teacher[Any]:
    """`model` is a student, a Hugging Face folder, a folder with an ONNX classifier, or a Hub id."""
    if bundle := find_bundle(Path(model).expanduser()):
        return StudentTeacher(open_bundle(bundle), options)
    # Imported only now, since an install for students has no tokenizers.
    from tutelage_services.preparation.transformer import TransformerEngine
    from tutelage_services.teachers.encoder import EncoderTeacher

    try:
        engine = TransformerEngine(model, options)
    except MemoryError as error:
        raise EngineError(
            f"Out of memory while loading {model}. Free some, or use another --device."
        ) from error
    return ClassifierTeacher(engine) if engine.description.task.labels else EncoderTeacher(engine)
