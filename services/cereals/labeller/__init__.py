"""The question page: one key for each answer, through the public API like any vendor."""
