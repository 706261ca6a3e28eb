"""Turns shards into maps with Ray Serve."""
