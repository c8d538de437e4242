"""The models that can be members of a blend. `recipes.py` lists those that a table gets."""
