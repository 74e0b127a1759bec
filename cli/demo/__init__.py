"""A small JavaScript shop, and a tour of Rota on it."""
