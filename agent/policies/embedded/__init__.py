"""A transformers model in this process, as an engine. Importing this package does not import torch."""

from workings.policies.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
