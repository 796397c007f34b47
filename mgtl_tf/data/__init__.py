"""From the user's files to shuffled batches of ids."""
