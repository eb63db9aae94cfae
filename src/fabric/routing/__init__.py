"""Decides which processor gets an entity."""
