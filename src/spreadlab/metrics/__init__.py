"""Measures of how close generated images are to real ones."""
