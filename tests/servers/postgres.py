"""A real server for the tests: postgres."""
