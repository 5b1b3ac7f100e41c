"""A model as factors, and the plan that solves it. Nothing here reads PyTensor."""
