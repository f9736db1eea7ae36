"""Carrying a file across the link."""
