"""Alembic's environment and the schema's history, one numbered file a revision."""
