"""Sending through the providers' batch APIs."""
