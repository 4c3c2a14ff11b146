"""The Monte Carlo study of the bias, and the audit of an experiment."""
