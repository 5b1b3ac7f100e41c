"""The density of a row under each of a mixture's components."""
