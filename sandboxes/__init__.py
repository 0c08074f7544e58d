"""Confined Python interpreters that can be forked."""
