"""Loads a model as its author saved it, and takes from it the answers that every engine is held to."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, normalizers

from tutelage_core.errors import EngineError, ModelError
from tutelage_core.tasks import Floats
from tutelage_services.engines import feeds
from tutelage_services.engines.base import Encoded, Outputs
from tutelage_services.engines.onnx_runner import OnnxRunner, open_session
from tutelage_services.engines.runners import Runner, grouped, join
from tutelage_services.engines.tokenizing import RowEncoder, TokenRules
from tutelage_services.engines.torch_runner import Classifier, TorchModel, TorchRunner
from tutelage_services.preparation import probe
from tutelage_services.preparation.facts import Facts, read_facts, read_token_rules
from tutelage_services.preparation.pooling import SentenceModel, read_head
from tutelage_services.preparation.sources import Source, read_settings

_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
_NO_HEAD = "Train one on your labels with: tutelage finetune BASE --train FILE --out DIR"


@dataclass(frozen=True)
class Original:
    source: Source
    facts: Facts
    tokenizer_json: str
    classifier: TorchModel | None  # None when the original is an ONNX file
    rows: list[Encoded]
    answers: Outputs
    runner: Runner

    def reaching(self, length: int) -> tuple[list[Encoded], Outputs]:
        """The rows and their answers, with one more row of `length` tokens if none is that long."""
        if length <= probe.USUAL_LENGTH:
            return self.rows, self.answers
        encoder = RowEncoder(Tokenizer.from_str(self.tokenizer_json), self.facts.tokens, length)
        extra, count = encoder.encode([probe.long_text(length)]), len(self.rows)
        answers = [self.answers, _answer(self.source, self.runner, extra)]
        return self.rows + extra, join(answers, [range(count), [count]])

    def norm_outputs(self) -> list[Floats]:
        """What each layer norm gives, [tokens, width], on half of the texts that the check uses."""
        assert self.classifier is not None
        arrays = feeds.padded(self.rows[1 : len(probe.TEXTS) : 2], self.facts.tokens.pad_id)
        filled = arrays["attention_mask"] == 1
        outputs: list[Floats] = []
        with ExitStack() as hooks, torch.inference_mode():
            for module in self.classifier.modules():
                if isinstance(module, torch.nn.LayerNorm):
                    hook = module.register_forward_hook(
                        lambda _, __, result: outputs.append(result.numpy()[filled])
                    )
                    hooks.enter_context(hook)
            self.classifier(*(torch.from_numpy(arrays[name]) for name in self.classifier.inputs))
        return outputs


def load_original(source: Source, threads: int) -> Original:
    tokenizer = _load_tokenizer(source)
    classifier = None
    runner: Runner
    if source.is_onnx:
        with _reading(source):
            session = open_session(source.weights[0], "cpu", threads)
        inputs = {each.name for each in session.get_inputs()}
        if not {"input_ids"} <= inputs <= _INPUTS:
            raise ModelError(
                f"The graph of {source.name} takes {', '.join(sorted(inputs))}. Export it with input_ids, "
                "and attention_mask and token_type_ids if it needs them."
            )
        rules = read_token_rules(source, tokenizer, reads_types="token_type_ids" in inputs)
        runner = grouped(OnnxRunner(session, rules.pad_id), "alone")
    else:
        model = _load_model(source, threads)
        reads_types = "token_type_ids" in inspect.signature(model.forward).parameters
        rules = read_token_rules(source, tokenizer, reads_types=reads_types)
        classifier = _wrap(source, model, rules)
        runner = grouped(TorchRunner(classifier, rules, "cpu", "fp32"), "alone")
    tokenizer_json, unk_token = tokenizer.backend_tokenizer.to_str(), tokenizer.unk_token
    theirs = _probe_ids(source, tokenizer, rules)
    del tokenizer  # a multilingual one takes 300 MB, so only one is held at a time
    rows = _probe_rows(source, tokenizer_json, rules, theirs)
    answers = _answer(source, runner, rows)
    width = None if answers.features is None else answers.features.shape[1]
    facts = read_facts(source, unk_token, rules, outputs=answers.logits.shape[1], feature_width=width)
    return Original(source, facts, tokenizer_json, classifier, rows, answers, runner)


def load_module(source: Source, rules: TokenRules, threads: int) -> TorchModel:
    return _wrap(source, _load_model(source, threads), rules)


def _wrap(source: Source, model: Any, rules: TokenRules) -> TorchModel:
    if source.pipeline is None:
        return Classifier(model, rules)
    with _reading(source):
        head = read_head(source.pipeline, lambda: _load_tokenizer(source))
    return SentenceModel(model, rules, head)


def _load_model(source: Source, threads: int) -> Any:
    torch.set_num_threads(threads)
    loader = "AutoModel" if source.pipeline else "AutoModelForSequenceClassification"
    if source.pipeline and "t5" in str(read_settings(source.folder / "config.json").get("model_type")):
        loader = "AutoModelForTextEncoding"  # without the decoder
    with _reading(source):
        model, report = getattr(transformers, loader).from_pretrained(
            source.folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    # No sentence vector passes through BERT's own pooler, so many encoders are saved without it.
    missing = sorted(
        key for key in report["missing_keys"] if not (source.pipeline and key.startswith("pooler."))
    )
    if missing and source.pipeline:
        raise ModelError(
            f"{source.name} lacks the weights {', '.join(missing[:4])}. Save or download it again."
        )
    if missing:
        raise ModelError(
            f"{source.name} has no trained classifier head (it lacks {', '.join(missing[:4])}), "
            f"so its logits would be random. {_NO_HEAD}"
        )
    return model.eval().requires_grad_(False)


def _load_tokenizer(source: Source) -> Any:
    with _reading(source):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(
            f"The tokenizer of {source.name} ({type(tokenizer).__name__}) exists only in Python. "
            "Choose a model that has a tokenizer.json."
        )
    tokenizer.truncation_side = "right"  # students read a text's start too
    if source.pipeline:
        text, backend = source.pipeline.text, tokenizer.backend_tokenizer
        tokenizer.model_max_length = max(tokenizer.model_max_length, text.max_seq_length or 0)
        if text.do_lower_case:
            others = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])
    return tokenizer


def _probe_calls(source: Source, rules: TokenRules) -> Iterator[tuple[list[str], list[str] | None, int]]:
    prompt = source.pipeline.prompt if source.pipeline else ""
    for texts, pairs, most in probe.CALLS:
        yield [prompt + text for text in texts], list(pairs) if pairs else None, min(most, rules.longest)


def _probe_ids(source: Source, tokenizer: Any, rules: TokenRules) -> list[list[int]]:
    return [
        ids
        for texts, pairs, length in _probe_calls(source, rules)
        for ids in tokenizer(texts, pairs, truncation=True, max_length=length).input_ids
    ]


def _probe_rows(
    source: Source, tokenizer_json: str, rules: TokenRules, theirs: list[list[int]]
) -> list[Encoded]:
    encoder = RowEncoder(Tokenizer.from_str(tokenizer_json), rules, rules.longest)
    rows = [row for call in _probe_calls(source, rules) for row in encoder.encode(*call)]
    if any(ids and ids != row.ids for ids, row in zip(theirs, rows, strict=True)):
        raise ModelError(
            f"The tokenizer of {source.name} gives other tokens outside transformers, so it cannot be served."
        )
    return rows


def _answer(source: Source, runner: Runner, rows: list[Encoded]) -> Outputs:
    try:
        first = runner(rows[:1])
        if first.logits.ndim > 2:
            raise ModelError(
                f"{source.name} gives a vector for each token, so it has no classifier head. {_NO_HEAD}"
            )
        logits, features = runner(rows) if len(rows) > 1 else first
    except EngineError as error:
        raise ModelError(f"{source.name} must run on texts of any length, and does not. {error}") from error
    if not np.isfinite(features if source.pipeline and features is not None else logits).all():
        raise ModelError(f"{source.name} gives values that are not finite. Its training may have diverged.")
    return Outputs(logits.reshape(len(rows), -1), features)


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    """Keeps transformers' bars and reports out of the log; our own errors say what matters in them."""
    chatter = transformers.utils.logging
    level, bars = chatter.get_verbosity(), chatter.is_progress_bar_enabled()
    chatter.set_verbosity_error()
    chatter.disable_progress_bar()
    try:
        yield
    except Exception as error:  # each file format's library has errors of its own
        kind = "sentence encoder" if source.pipeline else "text classifier"
        reason = str(error).strip().partition("\n")[0][:400]
        raise ModelError(
            f"{source.name} cannot be loaded as a {kind}: {reason} "
            "If a file is damaged, save or download the model again."
        ) from error
    finally:
        chatter.set_verbosity(level)
        if bars:
            chatter.enable_progress_bar()
