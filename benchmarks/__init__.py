"""Throughput measurements, beside peers: other libraries that do the same work."""
