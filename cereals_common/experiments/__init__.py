"""Simulations and sweeps on a labelled set, their reports, and generated scenes."""
