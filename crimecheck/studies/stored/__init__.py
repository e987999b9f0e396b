"""Questions about stored runs."""
