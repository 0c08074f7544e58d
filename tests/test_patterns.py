import re

from support import ROOT

POSSESSIVE_GROUP = re.compile(r"(?:\)|\{\w*[A-Z]\w*\})(?:[*+?]|\{+[\d,]+\}+)\+(?!,;)")  # Not in a URL's `()*+,;`.


def test_no_pattern_repeats_a_group_possessively():
    """In Python 3.11.2, which Debian 12 has, `(?:…)*+` matches wrongly or never ends. `(?>(?:…)*)` is sound."""
    files = (path for folder in ("agent", "apis", "sandboxes", "tools") for path in (ROOT / folder).rglob("*.py"))
    assert not [(path, found) for path in files if (found := POSSESSIVE_GROUP.findall(path.read_text()))]
    assert POSSESSIVE_GROUP.search("(?:ab?c)*+") and POSSESSIVE_GROUP.search("{_ATOM}++")
