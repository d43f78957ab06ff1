"""Adapters that let a language model play Gymnasium and gymnax environments."""
