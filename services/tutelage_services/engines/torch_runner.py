"""Runs a transformers classifier in torch; on a GPU, as CUDA graphs over a few rounded-up shapes."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tutelage_core.errors import EngineError
from tutelage_services.engines import feeds
from tutelage_services.engines.base import Encoded, Outputs
from tutelage_services.engines.tokenizing import TokenRules

log = logging.getLogger("tutelage")

Tensors = tuple[Tensor, ...]
Forward = Callable[..., Tensors]
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Classifier(nn.Module):
    """Gives logits and, where the last layer reads one vector a row, that vector as the features."""

    def __init__(self, model: Any, rules: TokenRules) -> None:
        super().__init__()
        self.model = model
        self.inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (rules.types > 1)]
        # A decoder finds each row's last token by this id, and many are saved without one.
        model.config.pad_token_id = rules.pad_id
        model.config.use_cache = False

    def forward(self, *tensors: Tensor) -> Tensors:
        read: list[Tensor] = []
        last = [each for each in self.model.modules() if isinstance(each, nn.Linear)][-1]
        with last.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])):
            logits = self.model(**dict(zip(self.inputs, tensors, strict=True)), return_dict=True).logits
        return (logits.float(), *(vector.float() for vector in read[-1:] if vector.dim() == 2))


class TorchRunner:
    def __init__(self, classifier: Classifier, rules: TokenRules, device: str, precision: str) -> None:
        self._forward: Forward = classifier.to(device, _DTYPES[precision]).eval()
        self._inputs, self._rules, self._device = classifier.inputs, rules, device
        self._bucketed = False

    def use_buckets(self) -> None:
        """Round shapes up, and on CUDA replay a graph for each. The model must be deaf to padding."""
        self._bucketed = True
        if self._device == "cuda":
            self._forward = _CudaGraphs(self._forward)

    def __call__(self, rows: Sequence[Encoded]) -> Outputs:
        count, length = len(rows), 0
        if self._bucketed:
            length = min(bucket(max(len(row.ids) for row in rows), step=8), self._rules.longest)
            rows = [*rows, *[rows[0]] * (bucket(count) - count)]
        arrays = feeds.padded(rows, self._rules.pad_id, length)
        try:
            with torch.inference_mode():
                results = self._forward(
                    *(torch.from_numpy(arrays[name]).to(self._device) for name in self._inputs)
                )
                return Outputs(*(result[:count].cpu().numpy() for result in results))
        except (RuntimeError, ValueError, IndexError) as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                raise MemoryError(str(error)) from error
            raise EngineError(f"torch failed: {error}") from error


def bucket(size: int, step: int = 1) -> int:
    """Round up to one of four sizes in each doubling, and to a multiple of `step`, a power of two."""
    step = max(step, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


class _CudaGraphs:
    """Records each shape's kernels when it is first met. A replay costs one launch in place of hundreds."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensors, Tensors]] = {}
        # Graphs can share their memory, since each result is copied out before the next replay.
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._recordable = True

    def __call__(self, *tensors: Tensor) -> Tensors:
        shape = tensors[0].shape
        if shape not in self._graphs and self._recordable:
            self._record(tensors)
        if shape not in self._graphs:
            return self._forward(*tensors)
        graph, inputs, results = self._graphs[shape]
        for fixed, tensor in zip(inputs, tensors, strict=True):
            fixed.copy_(tensor)
        graph.replay()
        return results

    def _record(self, inputs: Tensors) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        # The outer context also restores the stream when a recording breaks off.
        with torch.cuda.stream(self._stream):
            self._forward(*inputs)  # libraries set themselves up on first use, which cannot be recorded
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    results = self._forward(*inputs)
                self._graphs[inputs[0].shape] = graph, inputs, results
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._recordable = False
                log.warning("This model cannot be recorded as a CUDA graph, and runs without: %s", error)
        torch.cuda.current_stream().wait_stream(self._stream)
