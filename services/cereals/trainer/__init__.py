"""Fits models with Ray Train."""
