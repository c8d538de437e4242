"""Results as sentences and tables, for the terminal, a notebook and the report alike.

These modules import result types for annotations only. So `--help` stays quick, and a result can
import its own view.
"""
