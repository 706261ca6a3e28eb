"""Segmenters, their cost head, and their files."""
