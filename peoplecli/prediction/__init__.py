"""Predictions for rows in memory, and the reasons for one of them."""
