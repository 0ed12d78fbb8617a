"""Multi-channel recordings: read from a user's files, and written back in the same format."""
