"""A trained model as data, and its file. Nothing here imports torch."""
