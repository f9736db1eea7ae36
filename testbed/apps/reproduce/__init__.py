"""The two papers' tables and figures, computed here and set beside the published ones."""
