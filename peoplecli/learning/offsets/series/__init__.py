"""The offset of `--series`: each series' level, times its season."""
