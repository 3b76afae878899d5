"""Distillation for any `torch.nn.Module`: losses on named inner tensors, exported models, weights."""

from tutelage.extras import explain_missing_extra

with explain_missing_extra("cpu"):
    from tutelage_trainer.nn.exported import load_exported
    from tutelage_trainer.nn.folding import fold_batch_norm
    from tutelage_trainer.nn.merge import merge
    from tutelage_trainer.nn.terms import Objective, Projection, Term
    from tutelage_trainer.nn.weights import load_matching

__all__ = ["Objective", "Projection", "Term", "fold_batch_norm", "load_exported", "load_matching", "merge"]
