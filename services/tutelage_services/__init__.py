"""The teacher service: teachers, their engines and preparation, the batcher and the HTTP app."""
