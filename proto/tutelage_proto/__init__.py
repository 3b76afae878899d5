"""The wire between trainers and a teacher: messages, their codec and the clients."""
