"""Plots, overlays, templates and styles, shared by the console and the simulation report."""
