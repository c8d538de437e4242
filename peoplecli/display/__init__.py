"""Results as sentences and rows of text, for the terminal and the report alike.

These modules import result types for annotations only, so that `--help` stays quick.
"""
