"""The variables that are jointly Gaussian, given the remainder."""
