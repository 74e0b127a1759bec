"""What Rota's programs share."""
