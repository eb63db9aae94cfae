"""The ways in from outside a Python program."""
