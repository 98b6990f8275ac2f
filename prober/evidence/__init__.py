"""From scores to verdicts: bets and other tests, stopping, combining and gates."""
