"""Patterns for several receivers or a whole band: what to make the most of, the channels' fits, and the best states."""
