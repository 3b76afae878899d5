"""Rows from all callers become batches for one engine. Nothing here knows of HTTP."""
