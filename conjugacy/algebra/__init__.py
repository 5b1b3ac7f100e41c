"""Sums of products of unknowns, and their reduction over rows to sufficient statistics."""
