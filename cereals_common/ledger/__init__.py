"""All SQL. Each function takes the open transaction as its first argument."""
