from spreadlab.recordings.formats import Column, RecordingFile, counted

__all__ = ["Column", "RecordingFile", "counted"]
