"""Stubs that scripts/generate_stubs.py writes from the protos."""
