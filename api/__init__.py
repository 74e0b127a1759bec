"""The control port (fleet bridge, relay, admin) and the crawler port."""
