"""The wire protocols, one to a file."""
