"""From a table in memory to a model: encoders, learners, their blend, and an offset."""
