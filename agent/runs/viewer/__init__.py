"""Writes runs as one HTML page that needs no server and makes no request."""

from workings.runs.viewer.page import Page, write_page

__all__ = ["Page", "write_page"]
