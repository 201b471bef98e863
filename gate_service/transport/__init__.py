"""What the API and the pages share: reading requests and answering with problems."""
