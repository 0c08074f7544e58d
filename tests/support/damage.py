"""Strategies for a sound JSON document with a few of its values replaced."""

import copy

from hypothesis import strategies as st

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
    def apply(changes):
        result = [copy.deepcopy(document)]
        for path, value in sorted(changes, key=lambda change: -len(change[0])):
            parent = result
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] = copy.deepcopy(value)
        return result[0]

    change = st.tuples(st.sampled_from(list(_places(document, (0,)))), st.sampled_from(ODD))
    return st.lists(change, min_size=1, max_size=3).map(apply)
