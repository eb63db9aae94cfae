"""Counts a folder's lines and words through the mesh."""
