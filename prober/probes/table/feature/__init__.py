"""The probe that asks for one cell of a row."""
