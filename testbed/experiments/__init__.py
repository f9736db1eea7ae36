"""Experiments: a grid of points measured on a rig, kept in a run folder that resumes and reports."""
