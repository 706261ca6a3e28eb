"""The command line, which alone wires the services together."""
