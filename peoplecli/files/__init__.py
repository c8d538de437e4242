"""Writes that either finish or leave the destination as it was.

`check` decides how a path is written, `replace` writes it so, and `staging` holds finished files
back until their caller has accepted them.
"""
