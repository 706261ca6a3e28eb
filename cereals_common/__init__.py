"""The library: all of the logic, with no Ray and no server."""
