"""Rows in, statistics out: from memory, files, iterables and Dask."""
