"""What a blind guesser, with no memory of a table, can do with it."""
