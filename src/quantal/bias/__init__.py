"""The homogeneity bias: Golman (2011), as functions."""
