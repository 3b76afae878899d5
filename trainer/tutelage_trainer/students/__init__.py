"""The students: their networks, vocabulary, warm start and export."""
