"""Writes that either finish or leave the destination as it was.

`check` decides how a path is written, and `replace` writes it so.
"""
