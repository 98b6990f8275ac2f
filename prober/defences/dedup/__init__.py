"""Removing repeated documents from a corpus, and naming what it repeats most."""
