"""Reading replies: their packaging, refusals, notices, rows and cells."""
