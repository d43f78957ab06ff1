"""The exact judge, which reads a description by rule and needs no model."""
