"""A real server for the tests: nats."""
