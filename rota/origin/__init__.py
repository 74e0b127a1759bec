"""The one HTTP client toward the user's site."""
