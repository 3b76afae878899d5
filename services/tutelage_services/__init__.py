"""The teacher service: engines, model preparation, the batcher and the HTTP app."""
