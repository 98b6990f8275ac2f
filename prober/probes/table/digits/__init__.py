"""The probe that looks for the last digits of a table's measurements."""
