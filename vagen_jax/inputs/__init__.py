"""Reads and checks what users supply: settings, files, pictures and their own functions."""
