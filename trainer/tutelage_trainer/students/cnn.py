"""Residual convolutions over the words, each reaching further than the last, then attention pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tutelage_core.student.bundle import CNN_REACHES
from tutelage_trainer.students.base import Recipe, TextEncoder
from tutelage_trainer.students.pooling import Attention
from tutelage_trainer.students.table import EmbeddingTable
from tutelage_trainer.students.writer import Writer


class Cnn(TextEncoder):
    """A convolution is a dense layer over a word and two neighbours, which is faster on short rows."""

    recipe = Recipe(width=64, passes=5, batch_size=128, learning_rate=7e-3, dropout=0.2)

    def __init__(self, words: int, width: int, dropout: float) -> None:
        super().__init__(words, width, dropout)
        self.words = EmbeddingTable(words, width)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(nn.Linear(3 * width, width) for _ in CNN_REACHES)
        self.pool = Attention(width)
        self.out_width = width

    def forward(self, ids: Tensor) -> Tensor:
        mask = (ids > 0).unsqueeze(2).float()
        states = self.dropout(self.words(ids))
        for layer, reach in zip(self.layers, CNN_REACHES, strict=True):
            padded = functional.pad(states, (0, 0, reach, reach))
            window = torch.cat([padded[:, : -2 * reach], states, padded[:, 2 * reach :]], dim=2)
            states = states + layer(window).relu() * mask
        vector: Tensor = self.pool(states, mask)
        return vector

    def write(self, graph: Writer, ids: str) -> str:
        mask = graph.mask(ids)
        states = graph.embed(self.words, ids)
        for layer, reach in zip(self.layers, CNN_REACHES, strict=True):
            assert isinstance(layer, nn.Linear)
            window = graph.op(
                "Concat", graph.shift(states, reach), states, graph.shift(states, -reach), axis=2
            )
            states = graph.op(
                "Add", states, graph.op("Mul", graph.op("Relu", graph.linear(layer, window)), mask)
            )
        return self.pool.write(graph, states, mask)
