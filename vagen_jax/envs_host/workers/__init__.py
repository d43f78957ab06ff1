"""Runs environments concurrently, in threads or processes, each within a time limit."""
