"""Models, behind one async call from a conversation to a sampled turn."""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
