"""A run from start to end, its folder, and comparisons of runs."""
