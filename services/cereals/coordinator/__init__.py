"""Drives each round, keeping its state in the ledger."""
