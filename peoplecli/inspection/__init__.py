"""Checks of a table, which `inspect` reports and `train` warns of. Nothing here imports torch."""
