"""The public gRPC API for labelling vendors."""
