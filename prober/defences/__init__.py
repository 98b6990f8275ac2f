"""Tools for the owners of training data."""
