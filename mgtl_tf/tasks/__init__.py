"""Each task's features and networks."""
