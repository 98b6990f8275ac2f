"""Exit codes. A signal gives 128 plus its number."""

FINISHED = 0
GATE_TRIPPED = 1
BAD_USAGE = 2
INCOMPLETE = 3
BUG = 70
INTERRUPTED = 130
