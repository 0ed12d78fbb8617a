"""The commands beside `spreadlab` itself, one a file."""
