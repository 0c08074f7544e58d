"""Writes a run as training data."""

from workings.runs.exports.base import Choices
from workings.runs.exports.formats import FORMATS, Exported, export

__all__ = ["FORMATS", "Choices", "Exported", "export"]
