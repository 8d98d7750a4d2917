"""Where graphs last: one file for each, and a catalog that says which exist and what they are called."""
