"""Scenarios from measured data."""
