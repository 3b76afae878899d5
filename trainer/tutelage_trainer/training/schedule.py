"""The learning rate over a run. A function of the step alone, so a resumed run cannot restart it."""


def warmup_linear(step: int, total: int, warmup: float = 0.1) -> float:
    """The share of the peak rate at `step`, counted from 0: up over the first `warmup` of the run, then down.

    It is above 0 at the first and the last step, so that no batch is wasted, and 0 from `total` on.
    """
    rising = int(total * warmup)
    if step < rising:
        return (step + 1) / rising
    return max(total - step, 0) / max(total - rising, 1)
