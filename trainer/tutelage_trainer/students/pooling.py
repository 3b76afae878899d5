"""Attention pooling: a text's vector is a learned weighing of its words' vectors."""

import numpy as np
from torch import Tensor, nn

from tutelage_core.onnx_graph import ints
from tutelage_trainer.students.writer import Writer

_FAR = 1e4  # taken from padding's score


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        weights: Tensor = (self.score(states) + (mask - 1) * _FAR).softmax(dim=1) * mask
        if states.is_cuda:  # where the product's gradient would have torch call a C compiler
            return (weights * states).sum(dim=1)
        return (weights.transpose(1, 2) @ states).squeeze(1)

    def write(self, graph: Writer, states: str, mask: str) -> str:
        penalty = graph.op("Mul", graph.op("Sub", mask, np.float32(1)), np.float32(_FAR))
        scores = graph.op("Add", graph.linear(self.score, states), penalty)
        weights = graph.op("Softmax", graph.op("Reshape", scores, ints(0, 1, -1)))
        return graph.weigh(graph.op("Mul", weights, graph.op("Reshape", mask, ints(0, 1, -1))), states)
