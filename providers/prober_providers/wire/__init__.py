"""The wire protocols, a file to each vendor."""
