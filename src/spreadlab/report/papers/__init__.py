"""The papers' report: the runs that it needs, its tables and figures, and the claims."""
