"""Which network and loss is better on a table, and whether its rows can tell."""
