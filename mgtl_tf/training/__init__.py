"""The loop, its checkpoints and its summaries. Nothing here knows a method."""
