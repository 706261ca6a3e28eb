"""Runs sweeps with Ray Tune."""
