"""The audit of a scenario."""
