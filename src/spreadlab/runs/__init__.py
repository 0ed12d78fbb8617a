"""What every experiment shares: configuration, the run directory, training and its record."""
