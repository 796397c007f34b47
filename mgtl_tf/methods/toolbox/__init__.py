"""Other ways to transfer: by weighting rows, by aligning features, and from several sources."""
