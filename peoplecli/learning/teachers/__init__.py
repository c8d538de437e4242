"""The stages and the teachers. `recipes.py` lists those that a table gets."""
