"""Reduce rows to statistics, from memory, files, iterables and Dask, and save them."""
