"""Predicting properties of molecules and other small graphs."""
