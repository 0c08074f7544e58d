"""Tool names that every model server accepts: ASCII, at most 64 characters, and unique."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

MAX_NAME = 64

_ALLOWED = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{MAX_NAME - 1}}}")
_OTHER = re.compile(r"[^A-Za-z0-9_-]+")


def unique_names(wanted: Sequence[tuple[str, str]]) -> list[str]:
    """A name for each (wish, identity). A wish that is too long, odd or shared ends in a digest of its identity.

    So a name does not depend on the order of the list, unless two identities are the same.
    """
    wishes = Counter(wish for wish, _ in wanted)
    seen: Counter[str] = Counter()
    names = []
    for wish, identity in wanted:
        if wishes[wish] > 1 or not _ALLOWED.fullmatch(wish):
            seen[identity] += 1
            digest = hashlib.sha256(ascii((identity, seen[identity])).encode()).hexdigest()[:8]
            stem = _OTHER.sub("_", wish).strip("_-")
            wish = f"{stem if stem[:1].isalpha() else f'tool_{stem}'}"[: MAX_NAME - 9] + f"_{digest}"
        names.append(wish)
    return names
