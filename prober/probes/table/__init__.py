"""The probes of tables."""
