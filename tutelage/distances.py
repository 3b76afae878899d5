"""Distances between a student's and a teacher's outputs, over numpy arrays. The student's comes first."""

from tutelage_core.metrics.distances import distance, evaluate_distances

__all__ = ["distance", "evaluate_distances"]
