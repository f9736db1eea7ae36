"""Calibrates a whole rig, reports on it, and builds its simulated twin. The routines are in `calibration`."""
