"""The tests, one to a file: each plans queries from a subject and judges the replies."""
