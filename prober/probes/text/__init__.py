"""Probes that look for a corpus's text and for PII."""
