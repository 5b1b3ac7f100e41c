"""Exponential families that users define, normalised numerically."""
