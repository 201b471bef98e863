"""Gate SDK."""
