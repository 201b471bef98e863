"""The pages. Each is one static shell, whose script posts for a view that the server renders."""
