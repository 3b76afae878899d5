"""What every part shares, with no torch: errors, tasks, users' files, metrics and the student."""
