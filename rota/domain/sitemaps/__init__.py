"""Reads sitemaps, and decides what their entries and their gaps mean for targets."""
