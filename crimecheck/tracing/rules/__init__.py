"""Recognising the inversions on a tape."""
