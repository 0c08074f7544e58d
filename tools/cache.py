"""Where results are kept between runs. Anything in it can be deleted."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_path(name: str) -> Path:
    """A place in `WORKINGS_CACHE`, or else in the user's cache folder."""
    return Path(os.environ.get("WORKINGS_CACHE") or user_cache_path("workings")) / name
