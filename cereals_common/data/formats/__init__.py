"""Images, masks and one module per annotation format."""
