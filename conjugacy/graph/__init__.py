"""The one package that reads PyTensor graphs. It turns a PyMC model into factors."""
