"""What each strategy pays, given how everyone plays. `game` has the interface."""
