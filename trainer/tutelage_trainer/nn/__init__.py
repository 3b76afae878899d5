"""The toolkit for users' own torch models: losses, terms, merge, exported models, folding and weights."""
