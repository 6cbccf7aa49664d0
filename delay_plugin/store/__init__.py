"""The state folder: a local copy of the changelog."""
