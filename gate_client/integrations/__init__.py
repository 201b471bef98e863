"""Gate inside agent frameworks: one module for each, behind the extra of its name."""
