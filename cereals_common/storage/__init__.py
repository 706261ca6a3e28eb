"""The store, in a folder or in S3, and reading ahead from it."""
