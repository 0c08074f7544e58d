"""Rewards for code: what the tests need, where the solution is, and running the two apart."""
