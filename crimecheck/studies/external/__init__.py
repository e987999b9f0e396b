"""Estimates from other languages."""
