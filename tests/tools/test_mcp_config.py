import pytest
from hypothesis import given

from support.damage import damaged
from workings.errors import UsageError
from workings.tools.mcp_config import read_settings

STDIO = {"command": "x", "args": ["${PATH}"], "env": {"KEY": "s3cret"}, "repeatable": ["a"], "timeoutSeconds": 1}
HTTP = {"url": "http://h", "type": "sse", "headers": {"Authorization": "Bearer s3cret"}, "disabled": False, "cwd": "~"}
SERVERS = {"mcpServers": {"a": STDIO, "b": HTTP}}


@pytest.mark.usefixtures("capped")
@given(damaged(SERVERS))
def test_damaged_settings_are_usable_or_refused_without_their_keys(document):
    try:
        servers = read_settings(document if isinstance(document, dict) else {})
        assert document != SERVERS or servers.keys() == {"a", "b"}
        for settings in servers.values():
            assert bool(settings.command) != bool(settings.url)
            assert all(isinstance(each, str) for each in settings.credentials())
    except UsageError as error:
        assert document != SERVERS and "s3cret" not in str(error)


def test_other_clients_spellings(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("HOME", "/home/me")
    on = {"command": "~/serve", "args": ["${EMPTY:-8}", "${env:HOME}"]}
    ((name, settings),) = read_settings({"servers": {"on": on, "off": on | {"enabled": False}}}).items()
    assert (name, settings.command, settings.args) == ("on", "/home/me/serve", ["8", "/home/me"])
    with pytest.raises(UsageError, match="input:api-key"):
        read_settings({"servers": {"s": {"url": "http://h", "headers": {"K": "${input:api-key}"}}}})


@pytest.mark.parametrize(
    "text",
    ["", "// note\n{}", '{"mcpServers": {"s": {"args": ' + "[" * 700 + "]" * 700 + "}}}"],
    ids=["empty", "comment", "deep"],
)
def test_a_file_that_is_not_json_is_named(tmp_path, text):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=r"mcp\.json cannot be read"):
        read_settings(tmp_path / "mcp.json")
