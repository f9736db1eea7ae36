"""Trains link models, and compiles them for the modem."""
