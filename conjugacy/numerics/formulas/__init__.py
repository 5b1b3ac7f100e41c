"""Scalar formulas of a row's numbers: simplified, differentiated, and compiled to vector code."""
