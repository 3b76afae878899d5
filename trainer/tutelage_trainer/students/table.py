"""Embeddings that train by sparse updates and are stored as one byte a value."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class EmbeddingTable(nn.Module):
    """Row 0 is padding, and stays zero."""

    def __init__(self, rows: int, width: int, spread: float = 0.02) -> None:
        super().__init__()
        self.spread = spread
        self.sparse = True
        self.weight = nn.Parameter(torch.zeros(1, width))
        self.grow(rows)

    def grow(self, rows: int) -> None:
        fresh = torch.empty(rows - len(self.weight), self.weight.shape[1])
        nn.init.trunc_normal_(fresh, std=self.spread, a=-2 * self.spread, b=2 * self.spread)
        self.weight = nn.Parameter(torch.cat([self.weight.detach(), fresh]))

    def forward(self, ids: Tensor) -> Tensor:
        used, places = self._used(ids)
        return functional.embedding(places, used)

    def total(self, ids: Tensor) -> Tensor:
        """The sum of each row's embeddings."""
        used, places = self._used(ids)
        return functional.embedding_bag(places, used, mode="sum")

    def _used(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Each embedding is taken once, so that the sparse gradient has no repeats to add up."""
        distinct, places = ids.unique(return_inverse=True)
        used = functional.embedding(distinct, self.weight, sparse=self.sparse)
        return used * (distinct > 0).unsqueeze(1), places


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Bytes, and for each row the scale that they are multiplied by."""
    scale = weight.abs().amax(dim=1, keepdim=True) / 127
    return (weight / scale.clamp_min(1e-30)).round().to(torch.int8), scale
