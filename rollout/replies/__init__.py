"""Parses replies, constrains them to a format, and writes scripted ones."""
