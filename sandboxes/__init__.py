"""Confined Python interpreters that can be forked.

The host's side is `sandbox`, `interpreter`, `connection`, `boundaries` and `container`. The modules named in
`boundaries.WORKER` are sent into the boundary as source: they use the standard library of Python 3.10 and no more.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
