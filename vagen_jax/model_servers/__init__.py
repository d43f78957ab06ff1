"""Talks to models behind an API, for `evaluate`, the judge and the teacher alike."""
