"""Linear algebra, vector kernels, threads and memory. Nothing here knows of a model."""
