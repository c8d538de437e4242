"""Files and frames in, blocks of checked cells out. Knows nothing of models."""
