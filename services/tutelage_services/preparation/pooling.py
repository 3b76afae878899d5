"""From an encoder's token vectors to one unit vector a row, written twice: in torch and as ONNX operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tutelage_core.onnx_graph import Graph, ints
from tutelage_core.tasks import Floats
from tutelage_services.engines.tokenizing import TokenRules
from tutelage_services.engines.torch_runner import TorchModel
from tutelage_services.preparation.pipeline import DenseSettings, PoolingMode, SentencePipeline

_LEAST_NORM = 1e-12


class DenseStep(NamedTuple):
    weight: Floats  # [outputs, inputs]
    bias: Floats
    activation: str  # the name of a torch.nn module


@dataclass(frozen=True)
class PoolingHead:
    modes: list[PoolingMode]
    skipped: int  # how many of a row's first tokens are left out; its last never is
    steps: list[DenseStep | None]  # None scales to unit length
    width: int | None  # the result is cut to this


def read_head(pipeline: SentencePipeline, load_tokenizer: Callable[[], Any]) -> PoolingHead:
    skipped = 0
    if pipeline.prompt and not pipeline.pooling.include_prompt:
        tokenizer = load_tokenizer()
        ids = tokenizer(pipeline.prompt).input_ids
        skipped = len(ids) - (ids[-1] in tokenizer.all_special_ids)
    steps = [_dense(step) if isinstance(step, DenseSettings) else None for step in pipeline.steps]
    return PoolingHead(pipeline.pooling.pooling_mode, skipped, steps, pipeline.truncate_dim)


def _dense(settings: DenseSettings) -> DenseStep:
    path = settings.weights
    state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    weight = state["linear.weight"].float().numpy()
    bias = state.get("linear.bias", torch.zeros(len(weight))).float().numpy()
    return DenseStep(weight, bias, settings.activation_function.rpartition(".")[2])


class _UnitLength(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors.float(), eps=_LEAST_NORM).to(vectors.dtype)


class SentenceModel(TorchModel):
    """Gives no logits, and the sentence vectors as its features."""

    def __init__(self, model: Any, rules: TokenRules, head: PoolingHead) -> None:
        super().__init__(model, rules)
        self.head, self.steps = head, nn.Sequential()
        for step in head.steps:
            if step is None:
                self.steps.append(_UnitLength())
                continue
            linear = nn.Linear(step.weight.shape[1], len(step.weight))
            linear.load_state_dict({"weight": torch.tensor(step.weight), "bias": torch.tensor(step.bias)})
            self.steps.extend([linear.requires_grad_(False), getattr(nn, step.activation)()])

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        inputs = dict(zip(self.inputs, tensors, strict=True))
        tokens: Tensor = self.model(**inputs, return_dict=True).last_hidden_state
        filled = inputs["attention_mask"].float().unsqueeze(2)
        places, length = filled.cumsum(1) * filled, filled.sum(1, keepdim=True)
        first = length.clamp(max=self.head.skipped + 1)
        kept, ends = places >= first, {"cls": first, "lasttoken": length}

        def pool(mode: PoolingMode) -> Tensor:
            if mode == "max":
                return torch.where(kept, tokens.float(), -torch.inf).amax(1)
            chosen = places == ends[mode] if mode in ends else kept
            weights = chosen * (places if mode == "weightedmean" else filled)
            total = weights.sum(1)
            return (weights * tokens).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)

        pooled = torch.cat([pool(mode) for mode in self.head.modes], 1)
        vectors = self.steps(pooled.to(tokens.dtype)).float()[:, : self.head.width]
        return vectors[:, :0], nn.functional.normalize(vectors, eps=_LEAST_NORM)


def write_pooling(graph: Graph, head: PoolingHead, rows: str, filled: str) -> None:
    """Add the outputs of a `SentenceModel`, from fp32 `rows` [rows, longest, width] and their mask."""
    op = graph.op
    filled = op("Unsqueeze", graph.cast(filled, np.float32), ints(2))
    places, length = op("Mul", op("CumSum", filled, np.int64(1)), filled), op("ReduceSum", filled, ints(1))
    first = op("Min", length, np.float32(head.skipped + 1))
    kept, ends = op("GreaterOrEqual", places, first), {"cls": first, "lasttoken": length}

    def pool(mode: PoolingMode) -> str:
        if mode == "max":
            return op("ReduceMax", op("Where", kept, rows, np.float32(-np.inf)), ints(1), keepdims=0)
        chosen = op("Equal", places, ends[mode]) if mode in ends else kept
        weights = op("Where", chosen, places if mode == "weightedmean" else filled, np.float32(0))
        total = op("ReduceSum", weights, ints(1), keepdims=0)
        summed = op("Squeeze", op("MatMul", op("Transpose", weights, perm=[0, 2, 1]), rows), ints(1))
        return op("Div", summed, op("Sqrt", total) if mode == "mean_sqrt_len_tokens" else total)

    def unit_length(vectors: str) -> str:
        return op("Div", vectors, op("Max", op("ReduceL2", vectors, ints(1)), np.float32(_LEAST_NORM)))

    vectors = op("Concat", *map(pool, head.modes), axis=1)
    for step in head.steps:
        if step is None:
            vectors = unit_length(vectors)
        else:
            operator = "Relu" if step.activation == "ReLU" else step.activation
            vectors = op(operator, op("Gemm", vectors, step.weight, step.bias, transB=1))
    if head.width:
        vectors = op("Slice", vectors, ints(0), ints(head.width), ints(1))
    graph.output("logits", op("Slice", vectors, ints(0), ints(0), ints(1)), np.float32, ["rows", 0])
    graph.output("features", unit_length(vectors), np.float32, ["rows", "width"])
