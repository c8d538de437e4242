"""From a table to a saved model."""
