"""A real server for the tests: s3."""
