"""Small Gaussian problems with exact answers, solved with the project's own methods."""
