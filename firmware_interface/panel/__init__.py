"""The drivers of serial RIS panels: OpenSourceRIS, described home-built ones, and plug-ins."""
