"""Where the receiver is, from the complex channels of a few patterns."""
