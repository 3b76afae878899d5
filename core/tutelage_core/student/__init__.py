"""A student without torch: its featuriser, its bundle and its runtime."""
