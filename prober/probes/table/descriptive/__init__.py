"""Table probes that report figures and test nothing."""
