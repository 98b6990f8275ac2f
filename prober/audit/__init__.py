"""Joins subjects, probes, the engine and the store."""
