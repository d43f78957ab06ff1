"""VAGEN's remote protocol, as a client and as a server."""
