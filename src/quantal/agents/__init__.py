"""The people who play: how sharply each responds to payoffs, and how that varies."""
