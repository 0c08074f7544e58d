import ast
import sys

from hypothesis import given
from hypothesis import strategies as st

from workings.sandboxes import boundaries, wire


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers()), max_size=4), st.integers(1, 40))
def test_messages_survive_any_split(messages, size):
    data, decoder = b"".join(map(wire.encode, messages)), wire.Decoder()
    assert [each for at in range(0, len(data), size) for each in decoder.feed(data[at : at + size])] == messages


def test_the_worker_needs_only_the_standard_library_of_python_3_10():
    allowed = {*sys.stdlib_module_names, *(f"workings.sandboxes.{name}" for name in boundaries.WORKER)}
    for name in (*boundaries.WORKER, "boot"):
        for node in ast.walk(ast.parse(boundaries._source(name), feature_version=(3, 10))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for full in (prefix + alias.name for alias in node.names):
                    assert {full, full.rpartition(".")[0], full.partition(".")[0]} & allowed, (name, full)
