"""Trains beam selectors on simulated scenes."""
