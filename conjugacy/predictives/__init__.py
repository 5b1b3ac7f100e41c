"""Exact laws of links, of new rows, and of each row given the others."""
