"""The layers that decoders and vision towers are built from."""
