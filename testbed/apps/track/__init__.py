"""`ris-testbed track`: follows a receiver while frames flow, beside a pattern that is held."""
