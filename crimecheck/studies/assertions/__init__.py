"""Assertions for a test suite."""
