"""What follows a fit: intervals, tests and comparisons."""
