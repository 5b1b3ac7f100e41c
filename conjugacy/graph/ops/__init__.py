"""PyMC distributions and PyTensor operations for the toolkit's families."""
