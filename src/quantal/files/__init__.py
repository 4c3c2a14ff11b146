"""Reading and writing games, experiments and fits."""
