"""The fleet's routes. They need PostgreSQL alone, so they work while Temporal is down."""
