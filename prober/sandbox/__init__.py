"""A local API server for rehearsals, the demo, tests and benchmarks."""
