"""A comparison of any runs: which settings differ, and which did best."""
