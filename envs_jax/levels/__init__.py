"""Generates levels, and keeps those of training and validation apart."""
