"""Reads tasks as people have them."""

from workings.runs.tasks.reader import Layout, Source, read_tasks

__all__ = ["Layout", "Source", "read_tasks"]
