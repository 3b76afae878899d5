"""Train a tiny, fast text classifier from a large model or a few labels.

Names load on first use, so that a client-only install imports no torch or ONNX Runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tutelage.workflows.distill import distill
    from tutelage_core.errors import TutelageError
    from tutelage_core.student.runtime import Student
    from tutelage_proto.blocking import TeacherClient
    from tutelage_proto.client import AsyncTeacherClient

__all__ = ["AsyncTeacherClient", "Student", "TeacherClient", "TutelageError", "distill"]

_HOMES = {
    "AsyncTeacherClient": "tutelage_proto.client",
    "Student": "tutelage_core.student.runtime",
    "TeacherClient": "tutelage_proto.blocking",
    "TutelageError": "tutelage_core.errors",
    "distill": "tutelage.workflows.distill",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tutelage' has no attribute {name!r}")
    from tutelage.extras import explain_missing_extra

    with explain_missing_extra("runtime" if name == "Student" else "student"):
        return getattr(import_module(_HOMES[name]), name)
