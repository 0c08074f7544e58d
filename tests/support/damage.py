"""Strategies for a sound JSON document with a few of its values replaced, and what a reader may do about that."""

import copy
import json
import re
from contextlib import contextmanager

from hypothesis import strategies as st

from workings.errors import UsageError

ODD = [
    None,
    True,
    0,
    -1.5,
    10**400,
    "",
    "x",
    "{",
    "#/",
    "nan",
    "\ud800",
    "//[",
    "${",
    [],
    [None],
    ["x"],
    [[]],
    [{}],
    {},
]
ODD += [{"x": 1}, {"x": {}}, {"$ref": "#/paths"}]


def _places(node, path=()):
    yield path
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield from _places(node[key], (*path, key))


def damaged(document):
    """The first example is the document as it is."""

    def apply(changes):
        result = [copy.deepcopy(document)]
        for path, value in sorted(changes, key=lambda change: -len(change[0])):
            parent = result
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] = copy.deepcopy(value)
        return result[0]

    change = st.tuples(st.sampled_from(list(_places(document, (0,)))), st.sampled_from(ODD))
    return st.lists(change, max_size=3).map(apply)


def rearranged(document):
    """The same document with the keys of each object in any order, which no reader may mind."""
    if isinstance(document, dict):
        pairs = st.tuples(*(st.tuples(st.just(key), rearranged(value)) for key, value in document.items()))
        return pairs.flatmap(st.permutations).map(dict)
    return st.tuples(*map(rearranged, document)).map(list) if isinstance(document, list) else st.just(document)


def toml_text(document):
    """TOML has no null, so that is written as NaN."""

    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(pairs(value)) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(inline, value))}]"
        return "nan" if value is None else json.dumps(value)

    def pairs(table):
        return (f"{json.dumps(key)} = {inline(each)}" for key, each in table.items())

    return "\n".join(pairs(document)) if isinstance(document, dict) else inline(document)


@contextmanager
def or_refused(cause, *, sound=False, kind=UsageError):
    """The block may end in a refusal whose message matches `cause`, unless its input is `sound`.

    A reader that refused everything would pass on damaged input alone, so each test also gives it some that is sound.
    """
    try:
        yield
    except kind as refusal:
        assert not sound, f"Sound input was refused: {refusal}"
        assert re.search(cause, str(refusal)), f"The refusal does not name its cause: {refusal}"
