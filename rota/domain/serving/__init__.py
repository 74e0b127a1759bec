"""The rules of the crawler port."""
