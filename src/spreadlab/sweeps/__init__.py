"""Running the jobs of a sweep side by side on one machine."""
