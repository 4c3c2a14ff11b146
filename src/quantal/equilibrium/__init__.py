"""Equilibria: the system of equations, the tracer and the derivative rule."""
