"""Files and frames → Arrow chunks, with every row and cell as it was written."""
