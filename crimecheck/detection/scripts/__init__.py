"""The audit of unmodified code."""
