"""Observed play, and its one conversion into arrays."""
