"""The `ris-testbed` command."""
