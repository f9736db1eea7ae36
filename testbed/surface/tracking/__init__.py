"""Follows a moving receiver from power readings, while the link runs through every pattern shown."""
