"""A student, served like any classifier. Its manifest tells `--fallback` when to ask the teacher."""

from tutelage_core.student.bundle import Bundle
from tutelage_services.engines.student import StudentEngine
from tutelage_services.settings import EngineOptions
from tutelage_services.teachers.classifier import ClassifierTeacher


class StudentTeacher(ClassifierTeacher):
    kind = "student"

    def __init__(self, bundle: Bundle, options: EngineOptions) -> None:
        super().__init__(StudentEngine(bundle, options))
        self.manifest = bundle.manifest
