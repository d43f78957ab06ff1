"""The KV caches and weight layouts that make token-by-token decoding fast."""
