"""What a running command shows to `ris-testbed monitor`. Nothing that is scored travels here."""
