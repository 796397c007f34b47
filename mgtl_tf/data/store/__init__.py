"""Encoded rows, and the batches drawn from them."""
