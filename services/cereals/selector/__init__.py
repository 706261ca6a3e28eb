"""Merges shard summaries into exact candidates, over gRPC."""
