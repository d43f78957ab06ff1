"""`make gpu`: the tests, checks and timings that need a GPU, gathered in one JSON report.

The command itself imports only the standard library, so that it can name what a machine lacks.
"""
