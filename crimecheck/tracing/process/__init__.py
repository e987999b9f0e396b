"""The audited process."""
