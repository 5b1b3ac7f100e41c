"""Bind a plan to statistics: integrate blocks out, and draw them, at a batch of points."""
