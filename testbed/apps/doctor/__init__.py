"""Finds out what is wrong with a rig, and switches its transmitters off."""
