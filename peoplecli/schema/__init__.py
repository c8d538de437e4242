"""What a model knows of its columns, and how a table's cells become rows of numbers and codes."""
