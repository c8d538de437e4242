"""What only the two articles need: the Transformer, and their recipes."""
