"""The papers' tables and figures, and a verdict on each claim, from result records alone."""
