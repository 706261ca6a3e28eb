"""Regions, rasterising, tracing and counting clicks."""
