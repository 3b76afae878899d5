"""One run from top to bottom: its settings, inputs, results, summary and report."""
