"""Stores keep sealed records, indexes, counters and events. They know nothing about approvals."""
