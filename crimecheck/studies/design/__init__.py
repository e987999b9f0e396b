"""Other designs and other regimes."""
