"""Measuring a rig through the device contract alone."""
