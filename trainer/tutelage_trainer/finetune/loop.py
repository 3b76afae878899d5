"""The fine-tuning loop. Batches, dropout and the rate all follow from the step, so resuming is exact."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tutelage_core.errors import UsageError
from tutelage_core.metrics import metric
from tutelage_core.progress import Advance, duration, log, progress
from tutelage_core.tasks import Floats
from tutelage_trainer.finetune.batches import Rows, TokenisedGold
from tutelage_trainer.finetune.classifier import TunedModel
from tutelage_trainer.runs.checkpoints import Checkpoints
from tutelage_trainer.training.hardware import MixedPrecision
from tutelage_trainer.training.schedule import warmup_linear


@dataclass(frozen=True)
class EpochPlan:
    """The settings that the loop needs, with every default filled in."""

    epochs: int
    learning_rate: float
    batch_size: int
    max_length: int  # in tokens; stored under this name
    metric: str
    seed: int


@dataclass(frozen=True)
class Outcome:
    history: list[dict[str, Any]]
    best_epoch: int
    dev_logits: Floats


@dataclass(frozen=True)
class Loop:
    classifier: TunedModel
    train: TokenisedGold
    dev: TokenisedGold
    plan: EpochPlan
    hardware: MixedPrecision

    def run(self, checkpoints: Checkpoints, checkpoint_seconds: float) -> Outcome:
        """Leave the classifier with the weights that did best on dev."""
        plan, scaler = self.plan, self.hardware.scaler
        self.classifier.model.to(self.hardware.device)
        weights = self.classifier.trainable()
        optimiser = self.classifier.optimiser(plan.learning_rate)
        per_epoch = math.ceil(len(self.train) / plan.batch_size)
        total = per_epoch * plan.epochs

        state = checkpoints.latest() or {"step": 0, "losses": [], "history": [], "best": None}
        if state["step"]:
            log.info("Resuming at step %d of %d.", state["step"], total)
            self.classifier.model.load_state_dict(state.pop("weights"), strict=False)
            optimiser.load_state_dict(state.pop("optimiser"))
            if scale := state.pop("scaler"):
                scaler.load_state_dict(scale)
        seconds = self._seconds_per_epoch() * (total - state["step"]) / per_epoch
        log.info("Fine-tuning will take about %s.", duration(seconds))

        saved = time.monotonic()
        batches: list[Rows] = []
        with progress("Fine-tuning", total, state["step"]) as advance:
            for step in range(state["step"], total):
                epoch, position = divmod(step, per_epoch)
                if position == 0 or not batches:
                    batches = self.train.shuffled(plan.batch_size, plan.seed, epoch)
                torch.manual_seed(plan.seed * 1_000_003 + step)
                for group in optimiser.param_groups:
                    group["lr"] = group["peak"] * warmup_linear(step, total)

                state["losses"].append(self._backward(batches[position]))
                scaler.unscale_(optimiser)
                torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
                scaler.step(optimiser)
                scaler.update()
                state["step"] = step + 1
                advance(1, f"loss {np.mean(state['losses'][-20:]):.3f}")

                if position + 1 == per_epoch:
                    self._end_epoch(epoch + 1, self._dev_logits(advance), state)
                if time.monotonic() - saved >= checkpoint_seconds:
                    live = {
                        "weights": weights,
                        "optimiser": optimiser.state_dict(),
                        "scaler": scaler.state_dict(),
                    }
                    checkpoints.save(step + 1, state | live)
                    saved = time.monotonic()

        best = state["best"]
        self.classifier.model.load_state_dict(best["weights"], strict=False)
        return Outcome(state["history"], best["epoch"], best["logits"].numpy())

    def _backward(self, rows: Rows) -> float:
        self.classifier.model.zero_grad()
        try:
            with self.hardware.autocast():
                inputs = self.train.inputs(rows, self.hardware.device)
                loss = self.classifier.loss(inputs, self.train.targets[rows])
            self.hardware.scaler.scale(loss).backward()
        except torch.OutOfMemoryError as error:
            raise UsageError("The GPU ran out of memory. Lower --batch-size or --max-length.") from error
        _require_finite(loss)
        return loss.item()

    def _end_epoch(self, epoch: int, logits: Tensor, state: dict[str, Any]) -> None:
        score = metric(self.plan.metric, self.classifier.task, logits.numpy(), self.dev.targets)
        loss = float(np.mean(state["losses"]))
        log.info(
            "Epoch %d of %d: loss %.3f, dev %s %.4f", epoch, self.plan.epochs, loss, self.plan.metric, score
        )
        state["history"].append({"epoch": epoch, "step": state["step"], "loss": loss, "dev": score})
        state["losses"] = []
        # On a tie the later weights win: their logits are better settled, and a student learns from those.
        if state["best"] is None or score >= state["best"]["score"]:
            weights = self.classifier.trainable()
            copies = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
            state["best"] = {"epoch": epoch, "score": score, "logits": logits, "weights": copies}

    def _dev_logits(self, advance: Advance) -> Tensor:
        logits = torch.empty(len(self.dev), len(self.classifier.task.labels))
        with self.hardware.autocast():
            for rows in self.dev.by_length(self.plan.batch_size):
                logits[rows] = self.classifier.logits(self.dev.inputs(rows, self.hardware.device)).cpu()
                advance(0, "checking dev")
        _require_finite(logits)
        return logits

    def _seconds_per_epoch(self) -> float:
        """From a batch of middling length, timed after a first try has warmed the kernels up."""
        ordered = self.train.by_length(self.plan.batch_size)
        rows = ordered[(len(ordered) - 1) // 2]
        self._backward(rows)
        start = time.perf_counter()
        self._backward(rows)
        per_token = (time.perf_counter() - start) / (len(rows) * self.train.lengths[rows].max())
        batches = self.train.shuffled(self.plan.batch_size, self.plan.seed, 0)
        tokens = sum(len(batch) * self.train.lengths[batch].max() for batch in batches)
        # Dev rows go forward only, which is about a third of the work.
        return float(per_token * (tokens + self.dev.lengths.sum() / 3))


def _require_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise UsageError(
            "Fine-tuning diverged: the model's output is no longer finite. "
            "Run again with --overwrite and a lower --learning-rate, or with --precision fp32."
        )
