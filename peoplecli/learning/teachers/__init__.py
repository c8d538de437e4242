"""The learners other than networks. `recipes.py` says which of them a table gets.

The ridge and the crosses are stages, which ship. The kernel and the trees only teach.
"""
