"""Monte Carlo runs that stream to disk and resume."""
