"""How good a model is, for whom, and how sure we can be. Results are data; display is elsewhere."""
