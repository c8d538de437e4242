"""From rows to answers and their reasons, over either engine. An export needs no torch."""
