"""Engines turn token ids into logits on this machine; `base` says what a teacher expects of one."""
