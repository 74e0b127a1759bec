"""The Chromium worker. It knows Rota only through the fleet protocol."""
