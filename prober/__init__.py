"""Find out whether a language model has memorized data."""
