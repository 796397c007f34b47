"""Columns → ids, inside the TensorFlow graph."""
