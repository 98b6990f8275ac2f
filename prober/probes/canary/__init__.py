"""The probe that asks for planted secrets."""
