"""A sentence encoder: it has no labels, and a row's features are its sentence and inner vectors."""

from tutelage_services.engines.base import Encoded
from tutelage_services.preparation.transformer import TransformerEngine
from tutelage_services.teachers.base import Strings
from tutelage_services.teachers.classifier import ClassifierTeacher


class EncoderTeacher(ClassifierTeacher):
    kind = "encoder"

    def __init__(self, engine: TransformerEngine) -> None:
        super().__init__(engine)
        self._prompt, self._tokenizer = engine.prompt, engine.tokenizer

    def read(self, texts: Strings, pairs: Strings | None, max_tokens: int | None) -> list[Encoded]:
        prompted = [self._prompt + text for text in texts] if self._prompt else texts
        return super().read(prompted, pairs, max_tokens)

    def vocabulary(self) -> list[str]:
        return self._tokenizer.unigram_words or self._tokenizer.vocabulary
