"""One module per command or group. Each defines `app`, and imports heavy libraries only when it runs."""
