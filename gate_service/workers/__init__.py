"""What the service does unasked. Every replica runs every worker; commits settle their races."""
