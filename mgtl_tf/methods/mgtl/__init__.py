"""The minimax game of Wang et al., KDD 2019."""
