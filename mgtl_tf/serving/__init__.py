"""The SavedModel export, and scoring files with it."""
