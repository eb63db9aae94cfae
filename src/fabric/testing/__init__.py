"""A node on a fake clock, with nothing on disk."""
