"""What a device is, and the drivers for the real ones."""
