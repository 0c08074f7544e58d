"""A Harbor task's files and the `files` column are read as they were meant, or refused with the cause."""

from pathlib import PurePosixPath

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.damage import damaged, or_refused, rearranged, toml_text
from workings.environments.workspace.files import contents, pinned
from workings.environments.workspace.harbor import HarborTask, variables
from workings.errors import UsageError
from workings.runs import read_tasks
from workings.runs.store.tasks import decode_task, encode_task

pytestmark = pytest.mark.usefixtures("capped")
sharing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

CONFIG = {
    "version": "1.0",
    "metadata": {"tags": ["shell"]},
    "agent": {"timeout_sec": 60, "user": "root"},
    "verifier": {"timeout_sec": 9.5, "env": {"MODE": "${MODE:-fast}"}},
    "environment": {"docker_image": "debian", "cpus": 2, "memory": "2G", "allow_internet": False},
}
SAVED_AS = st.tuples(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))


def save(folder, config, instruction="Do it.", saved_as=("utf-8", "\n")):
    for name, text in (("task.toml", toml_text(config)), ("instruction.md", instruction)):
        (folder / name).write_text(text, saved_as[0], newline=saved_as[1])


@settings(sharing_a_folder, max_examples=30)
@given(rearranged(CONFIG), SAVED_AS, st.sampled_from(["", "<!-- a canary -->\n", "\n# canary GUID 1\n\n"]))
def test_a_task_is_the_same_however_it_was_saved(tmp_path, config, saved_as, canary):
    save(tmp_path, config, f"{canary}Sort the café's\nfile.\n", saved_as)
    (row,) = read_tasks(tmp_path)
    task = HarborTask.named_in(row.extra)
    assert (row.question, row.extra["metadata"]) == ("Sort the café's\nfile.", CONFIG["metadata"])
    assert (task.config.agent.timeout_sec, task.config.environment.memory_mb, task.user) == (60, 2048, "0")
    assert (task.wants_network, task.unsupported()) == (False, [])
    assert variables(task.config.verifier.env) == {"MODE": "fast"}


@sharing_a_folder
@given(damaged(CONFIG))
def test_a_damaged_config_gives_a_task_that_can_be_stored_or_names_its_file(tmp_path, config):
    save(tmp_path, config)
    with or_refused(r"task\.toml cannot be read: .+", sound=config == CONFIG):
        (row,) = read_tasks(tmp_path)
        task = HarborTask.named_in(decode_task(encode_task(row)).extra)
        assert row.question == "Do it." and isinstance(task.unsupported(), list)


@pytest.mark.parametrize("line", ['memory = "%sG"' % ("9" * 400), "cpus = inf", "x = " + "[" * 10**5], ids=len)
def test_a_value_past_all_limits_is_refused(tmp_path, line):
    save(tmp_path, {})
    (tmp_path / "task.toml").write_text(f"[environment]\n{line}")
    with pytest.raises(UsageError, match=r"task\.toml cannot be read"):
        list(read_tasks(tmp_path))


@pytest.mark.parametrize("opening", ["<!--", "#"])
def test_an_instruction_is_read_in_linear_time(tmp_path, opening):
    save(tmp_path, {}, opening + "canary" * 200_000 + "\nDo it.")
    assert next(read_tasks(tmp_path)).question.endswith("Do it.")


@pytest.mark.parametrize("heading", ["# Deploy a canary release", "# Count the Canary Islands"])
def test_a_heading_about_canaries_is_part_of_the_instruction(tmp_path, heading):
    save(tmp_path, {}, f"{heading}\nDo it.")
    assert next(read_tasks(tmp_path)).question == f"{heading}\nDo it."


NAMES = st.lists(st.sampled_from(["a", "b", "é", " ", ".", "..", "/", "\0", "\ud800", "~"]), max_size=4).map("".join)


@given(st.dictionaries(NAMES, st.text(), max_size=3))
def test_files_stay_inside_the_working_folder_with_their_contents(files):
    with or_refused("files (names|gives two files|puts) ", sound=all(map(str.isalpha, files))):
        read = contents(pinned(files, None, "files"))
        assert {name: file.data.decode() for name, file in read.items()} == {
            str(PurePosixPath(name)): text for name, text in files.items()
        }
        assert not any(name.encode().startswith(b"/") or ".." in name.split("/") for name in read)
