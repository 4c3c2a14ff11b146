"""The test of one λ for every subject. `procedure` selects the method that a design supports."""
