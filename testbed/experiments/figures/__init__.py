"""The figures of one run, or of several overlaid. What the data holds decides which are drawn."""
