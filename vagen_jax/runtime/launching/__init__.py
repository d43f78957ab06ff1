"""Starts one command on several hosts."""
