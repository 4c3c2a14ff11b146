"""Estimation: data, models, the likelihood, its maximum and inference."""
