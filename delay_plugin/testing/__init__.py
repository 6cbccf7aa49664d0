"""The pytest plugin: fixtures for testing programs that schedule records."""
