"""A recurrent layer that reads the words in both directions, then attention pooling."""

import numpy as np
import torch
from torch import Tensor, nn

from tutelage_core.onnx_graph import Operand, ints
from tutelage_trainer.students.base import Recipe, TextEncoder
from tutelage_trainer.students.pooling import Attention
from tutelage_trainer.students.table import EmbeddingTable
from tutelage_trainer.students.writer import Writer, constant


class Gru(TextEncoder):
    """The backward direction is a second layer over each row reversed, so that padding stays last."""

    recipe = Recipe(width=64, passes=4, batch_size=128, learning_rate=8e-3, dropout=0.2)

    def __init__(self, words: int, width: int, dropout: float) -> None:
        super().__init__(words, width, dropout)
        self.words = EmbeddingTable(words, width)
        self.dropout = nn.Dropout(dropout)
        self.rightward = nn.GRU(width, width, batch_first=True)
        self.leftward = nn.GRU(width, width, batch_first=True)
        self.pool = Attention(2 * width)
        self.out_width = 2 * width

    def forward(self, ids: Tensor) -> Tensor:
        rows, length = ids.shape
        places = torch.arange(length, device=ids.device)
        # Up to the last word, since a text may itself hold the padding token.
        mirrored = ((ids > 0) * (places + 1)).amax(dim=1, keepdim=True) - 1 - places
        mirrored = torch.where(mirrored < 0, places, mirrored)
        order = (mirrored + length * torch.arange(rows, device=ids.device).unsqueeze(1)).flatten()

        def reverse(states: Tensor) -> Tensor:
            return states.flatten(0, 1).index_select(0, order).view(rows, length, -1)

        words = self.dropout(self.words(ids))
        states = torch.cat([self.rightward(words)[0], reverse(self.leftward(reverse(words))[0])], dim=2)
        vector: Tensor = self.pool(states, (ids > 0).unsqueeze(2).float())
        return vector

    def write(self, graph: Writer, ids: str) -> str:
        mask = graph.mask(ids)
        words_to_come = graph.op("Sign", graph.op("CumSum", mask, np.int64(1), reverse=1))
        lengths = graph.cast(graph.op("ReduceSum", words_to_come, ints(1, 2), keepdims=0), np.int32)
        states = graph.op(
            "GRU",
            graph.op("Transpose", graph.embed(self.words, ids), perm=[1, 0, 2]),
            self._gates("weight_ih_l0"),
            self._gates("weight_hh_l0"),
            self._gates("bias_ih_l0", "bias_hh_l0"),
            graph.op("Max", lengths, np.int32(1)),
            direction="bidirectional",
            hidden_size=self.out_width // 2,
            linear_before_reset=1,
        )
        by_row = graph.op("Reshape", graph.op("Transpose", states, perm=[2, 0, 1, 3]), ints(0, 0, -1))
        return self.pool.write(graph, by_row, mask)

    def _gates(self, *names: str) -> Operand:
        """ONNX stacks the directions, and puts the update gate before the reset gate."""
        directions = []
        for layer in (self.rightward, self.leftward):
            gates = [getattr(layer, name).chunk(3) for name in names]
            directions.append(
                torch.cat([part for reset, update, new in gates for part in (update, reset, new)])
            )
        return constant(torch.stack(directions))
