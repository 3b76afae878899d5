"""A student as torch holds it: the counterpart of a bundle."""

from dataclasses import dataclass

import numpy as np
import torch

from tutelage_core.student.featuriser import Featuriser
from tutelage_core.tasks import Floats, Task
from tutelage_trainer.batches import as_inputs
from tutelage_trainer.students.network import Network

_BATCH_ROWS = 128


@dataclass(frozen=True)
class Model:
    network: Network
    featuriser: Featuriser
    task: Task
    student: str
    width: int

    @torch.no_grad()
    def logits(self, sides: list[list[bytes]]) -> Floats:
        """Of packed rows, in their order."""
        order = np.argsort(list(map(len, sides[0])), kind="stable")
        logits = np.empty((len(order), len(self.task.labels)), np.float32)
        for start in range(0, len(order), _BATCH_ROWS):
            chosen = order[start : start + _BATCH_ROWS]
            inputs = (ids.to(self.network.scale.device) for ids in as_inputs(sides, chosen.tolist()).values())
            logits[chosen] = self.network(*inputs)["logits"].cpu().numpy()
        return logits
