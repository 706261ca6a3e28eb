"""Window sums, fusion, bounds, NMS, diversity and strategies, in NumPy."""
