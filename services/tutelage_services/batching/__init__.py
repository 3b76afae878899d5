"""Rows from all callers become batches for one teacher. Nothing here knows of HTTP."""
