"""Tuned twins of the layers in `models/`. Each gives the same values as its plain layer."""
