"""Thin shells that put the library on Ray, gRPC, HTTP and the terminal."""
