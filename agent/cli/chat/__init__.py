"""`workings chat`. `session` is the conversation and `saved` its folder; the other modules are its terminal."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
