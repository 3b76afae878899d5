"""The HTTP face of a service: the gate, our own routes and the Open Inference Protocol."""
