"""The conjugate prior of any exponential family, and its predictive."""
