"""Rows with their labels: gold, how labels and rows are matched, the dev slice and the labeled set."""
