"""Multi-channel recordings: read from a user's files, and written back in the same format."""

from spreadlab.data.recordings.recording import Recording, open_recording, read_recording

__all__ = ["Recording", "open_recording", "read_recording"]
