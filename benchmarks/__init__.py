"""Workings timed beside its peers. Each module is a script that prints a Markdown table."""
