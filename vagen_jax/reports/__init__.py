"""Judged episodes as figures and as logs, for training and evaluation alike."""
