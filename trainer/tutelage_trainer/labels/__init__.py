"""Where answers come from: the label store, the teacher's client and a labeled set."""
