"""Distributions that arise as posteriors, marginals and predictives."""
