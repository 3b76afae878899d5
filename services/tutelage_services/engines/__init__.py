"""Engines turn rows into logits; `base` says what the batcher expects of one."""
