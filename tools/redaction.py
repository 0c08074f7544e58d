"""Takes secrets out of text, since servers and libraries like to quote them back."""

import re
from collections.abc import Iterable

AUTH_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
"""What comes before the secret in an `Authorization` header."""

_PLACEHOLDER_CHARS = 3
_WORD_CHARS = 7


def without(secrets: Iterable[str], text: str, mark: str) -> str:
    """A short secret goes only where it is a whole word. A placeholder such as "1" or "x" stays, as it is also data."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > _WORD_CHARS:
            text = text.replace(secret, mark)
        elif len(secret) > _PLACEHOLDER_CHARS:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", mark, text)
    return text
