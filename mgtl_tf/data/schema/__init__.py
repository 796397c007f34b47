"""What the cells mean: column kinds, labels, and which rows are held out."""
