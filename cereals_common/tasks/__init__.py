"""The types of work that vendors do, and the effort that each takes."""
