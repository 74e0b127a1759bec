"""One render, probe or sitemap, tried with no stack. Nothing is stored."""
