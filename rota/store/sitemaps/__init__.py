"""The queries of sitemap walks."""
