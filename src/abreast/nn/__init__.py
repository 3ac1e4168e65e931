"""Layers that compute the same thing for a row whichever process holds it."""
