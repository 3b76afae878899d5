"""The settings that shape a student's network and vocabulary."""

from dataclasses import dataclass

from tutelage_core.options import Split, option


@dataclass(frozen=True, kw_only=True)
class StudentSettings:
    student: str = option("bow", "The kind of student.", "bow|ngram|cnn|gru")
    width: int | None = option(None, "Of the student's embeddings.", ge=2, le=4096)
    max_length: int | None = option(
        None, "Words of a text that the student reads. Default: by the data.", ge=1, le=65536
    )
    split: Split = option("words", "spaces takes text that is already split, as it stands.")
    vocabulary_size: int = option(50_000, "Rarer words are read through their parts.", ge=16, le=1_000_000)
    min_count: int | None = option(None, "How often a word must occur. Default: by the data.", ge=1)
    dropout: float | None = option(None, "The share of the embeddings dropped in training.", ge=0, lt=1)
    quantise: bool = option(True, "Store embeddings as one byte a value.")
