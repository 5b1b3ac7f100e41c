"""Priors on a mixture's labels. Each joins any emissions into a likelihood."""
