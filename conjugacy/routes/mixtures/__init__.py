"""Routes for models whose rows each belong to one of a few components."""
