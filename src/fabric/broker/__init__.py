"""The broker interface and the topic tree."""
