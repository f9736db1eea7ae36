"""Patterns for the panel: named ones, codebooks, the search, and deployed selectors."""
