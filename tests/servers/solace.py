"""A real server for the tests: solace."""
