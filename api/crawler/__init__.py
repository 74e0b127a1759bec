"""The crawler port: plain ASGI, because a FastAPI route serves a quarter as many pages."""
