"""Training: the transfer set, the label store, students, losses, the loop and its report."""
