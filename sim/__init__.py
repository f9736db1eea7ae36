"""Simulated devices, the air between them, and emulators of the real ones."""
