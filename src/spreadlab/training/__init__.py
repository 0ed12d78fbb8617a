"""What Lightning needs to train a run. It knows no model family by name."""
