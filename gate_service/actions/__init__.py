"""Use cases: read, apply the rules, commit."""
