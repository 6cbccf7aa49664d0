"""One module for each benchmark on a real broker. Its `run` yields the rows of its tables."""
