"""What MGTL is compared with in its paper, and the usual baselines."""
