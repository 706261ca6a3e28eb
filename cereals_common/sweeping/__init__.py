"""Searching for the selection settings that suit a labelled set."""
