"""Keras layers, and the optimizer that trains them."""
