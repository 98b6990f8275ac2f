"""What is audited: tables and canary manifests, read as text."""
