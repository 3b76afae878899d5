"""Adam over dense and sparse gradients together, with one clipping norm for both."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from tutelage_trainer.students.table import EmbeddingTable


class Optimiser:
    def __init__(self, modules: Sequence[nn.Module], clip: float) -> None:
        whole = nn.ModuleList(modules)
        self._sparse = [
            each.weight for each in whole.modules() if isinstance(each, EmbeddingTable) and each.sparse
        ]
        self._parameters = list(whole.parameters())
        self._clip = clip
        dense = [each for each in self._parameters if not any(each is table for table in self._sparse)]
        self._parts: list[torch.optim.Optimizer] = [torch.optim.Adam(dense, fused=True)]
        if self._sparse:
            self._parts.append(torch.optim.SparseAdam(self._sparse))

    def step(self, rate: float) -> None:
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()
                gradients.append(parameter.grad.values())
            elif parameter.grad is not None:
                gradients.append(parameter.grad)
        norm = float(nn.utils.get_total_norm(gradients))
        if norm > self._clip:
            for gradient in gradients:
                gradient.mul_(self._clip / norm)
        for part in self._parts:
            part.param_groups[0]["lr"] = rate
            part.step()
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        for part, saved in zip(self._parts, state, strict=True):
            part.load_state_dict(saved)
