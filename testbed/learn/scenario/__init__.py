"""Tells propagation scenarios apart, from tables of features or live from the link."""
