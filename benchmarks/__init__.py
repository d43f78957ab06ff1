"""Throughput measurements, beside the peers that are installed."""
