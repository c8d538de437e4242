"""From a table in memory to a model, and the cross-validation of that."""
