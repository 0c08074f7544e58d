"""A settings file or a file of outputs is read as it was meant, or refused with the cause."""

import json

import pytest
from hypothesis import HealthCheck, given, settings

from support.damage import damaged, toml_text

pytestmark = pytest.mark.usefixtures("capped")
few = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])

OPTIONS = {"answer_column": "sum", "limit": 1, "reward": ["auto"], "tools": ["calculator"]}
ROW = {"id": "a", "gold": "7", "response": "It is 7.", "question": "3 + 4?", "choices": [], "verifier": "text"}


@pytest.fixture
def check(cli, tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"question": "3 + 4?", "sum": 7}\n' * 2)

    def check(text):
        (tmp_path / "options.toml").write_text(text)
        return cli("check", tmp_path / "tasks.jsonl", "--config", tmp_path / "options.toml")

    return check


@few
@given(damaged(OPTIONS))
def test_a_damaged_settings_file(check, options):
    status, said = check(toml_text(options))
    assert (status, "Error" in said) in ((0, False), (1, True), (2, True))
    assert options != OPTIONS or "1 graded by maths" in said


@pytest.mark.parametrize("value", ["[" * 10**5, "9" * 10**5], ids=["deep", "long"])
def test_a_setting_past_all_limits_names_its_file(check, value):
    status, said = check(f"limit = {value}")
    assert status == 2 and "options.toml is not valid TOML" in said


@few
@given(damaged(ROW))
def test_a_damaged_row_has_its_own_line_and_leaves_the_next_one_right(cli, tmp_path, row):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, (ROW, row, ROW))))
    status, said = cli("grade", tmp_path / "rows.jsonl")
    first, own, last = map(json.loads, said.splitlines()[:3])
    assert first["reward"] == last["reward"] == 1 and (row != ROW or own == first)
    assert (status, "line 2" in own["reason"]) == (2, True) if own["reward"] is None else status == 0
