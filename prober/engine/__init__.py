"""Sends queries under limits and a budget. It knows nothing of tables or probes."""
