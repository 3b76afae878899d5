"""Fitting a student: batches, objective and loop; and the schedule and hardware, which finetune shares."""
