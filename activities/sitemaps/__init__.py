"""The steps of walks, sitemap deletions and purges."""
