"""The Gate service: it judges calls, asks people, mints tokens and keeps the record."""
