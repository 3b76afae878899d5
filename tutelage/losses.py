"""Distillation losses over torch tensors. The student's comes first; no gradient reaches the teacher's."""

from tutelage.extras import explain_missing_extra

with explain_missing_extra("cpu"):
    from tutelage_trainer.nn.losses import dkd, fsp, kl, l2, soft_label

__all__ = ["dkd", "fsp", "kl", "l2", "soft_label"]
