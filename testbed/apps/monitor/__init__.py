"""The live view. `following` or `aiming` fills a `view.View`, which `server` shows as a page."""
