"""The program behind tests/soak."""
