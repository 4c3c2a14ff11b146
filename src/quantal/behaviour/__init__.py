"""Theories of what people believe about each other. `behaviour` has the interface."""
