"""The exponential families that come with the package."""
