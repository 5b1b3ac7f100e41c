"""The ways of sampling a model, and the choice among them."""
