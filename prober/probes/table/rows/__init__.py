"""Probes that ask for whole rows of a table."""
