"""Information measures, maps and region embeddings, in torch."""
