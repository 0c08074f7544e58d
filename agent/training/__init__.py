"""Trains on what Workings generates, with TRL's and transformers' own trainers. It needs the `train` extra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
