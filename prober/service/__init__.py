"""The HTTP service behind `prober serve`. Its routes are public, and its Python names are not."""
