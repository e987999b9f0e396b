"""Questions about a finished tape."""
