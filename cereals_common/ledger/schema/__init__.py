"""The tables: `pool` for images, models and rounds, `work` for vendors, tasks and money."""
