"""The transfer set: what the teacher is asked. `plan` draws it from `real` and `synthetic` text."""
