"""Prove that a likelihood is a sum over rows, so that it can be read in chunks."""
