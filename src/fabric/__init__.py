"""Typed, durable work between agents and services."""
