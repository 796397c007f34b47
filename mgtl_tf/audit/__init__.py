"""Finds the segments of a source whose labels are faulty. Start at `search.py`."""
