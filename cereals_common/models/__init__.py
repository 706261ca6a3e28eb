"""Segmenters, the cost head and inpainters."""
