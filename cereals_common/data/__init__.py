"""Images and labels on their way in and out: ingest, layouts, import and export."""
