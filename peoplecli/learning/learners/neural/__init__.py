"""Neural networks as a learner: the networks, and the loop that trains them."""
