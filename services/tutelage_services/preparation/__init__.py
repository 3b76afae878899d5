"""Preparation turns a model's files into graphs that are checked against it, once, and kept."""
