"""One module a job. Only here do the teacher service and the trainer meet."""
