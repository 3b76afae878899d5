"""Where answers come from: the teacher's client by way of the label store, and a labeled set."""
