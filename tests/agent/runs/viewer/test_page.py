import shutil
import tracemalloc
from dataclasses import replace

import pytest

from support.reviewed import CHAT, exact_run, graded, label, mark, record, rollout, task
from support.runs import write_run
from workings.cli.main import main
from workings.errors import UsageError
from workings.rewards.base import Score
from workings.runs import write_page
from workings.strategies.base import Outcome
from workings.tools import calculator
from workings.tools.base import Observation
from workings.trace import Step, StopReason, Trajectory
from workings.turn import ToolCall, Turn

MARKUP = "<!--<script></script><script>window.ran=1</script><img src=x onerror='window.ran=1'>&amp;{{7*7}}\u2028 (.*"


in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def test_markup_stays_text_wherever_it_is(show, browser, tmp_path):
    asked = task(MARKUP, MARKUP, MARKUP)
    turn = Turn(MARKUP, MARKUP, MARKUP, (ToolCall("1", MARKUP, {MARKUP: MARKUP}),))
    leaf = Step.root([{"role": MARKUP, "content": MARKUP}]).child(
        0, turn=turn, observations=(Observation(MARKUP, True),)
    )
    score = Score("wrong", 0.0, MARKUP, MARKUP, {MARKUP: Score.of(False, None, "")})
    rollouts = [(Trajectory(leaf), score), (None, Score.unscored(MARKUP))]
    run = write_run(tmp_path / "<b>run", [(asked, rollouts)], replace(CHAT, model=MARKUP), strategy=MARKUP)
    mark(run, record(run, MARKUP), "c", by=MARKUP)
    show(run)
    assert browser.texts(".block pre") == [MARKUP] * 5
    assert browser.texts(".question, .answer, .gold, .name") == [MARKUP] * 4
    browser.pick("search", MARKUP[-20:])
    assert browser.texts(".question mark") == [MARKUP[-20:]]
    browser.press("l", "s", "m", "b", "m")
    assert browser.texts(".verdict b") == ["! unscored"]
    assert browser.evaluate("[window.ran ?? 0, document.images.length, document.scripts.length]") == [0, 0, 4]


@in_chromium
def test_the_policy_stops_a_script_that_is_not_the_pages_own(browser, tmp_path):
    path = tmp_path / "page.html"
    write_page([graded(tmp_path / "run", a="r")], path)
    path.write_text(path.read_text().replace("</body>", "<script>window.ran = 1</script></body>"))
    browser.open(path)
    assert browser.evaluate("window.ran ?? 0") == 0 and "Content Security Policy" in str(browser.problems())


def test_filters_search_and_keys(show, browser, tmp_path):
    show(graded(tmp_path / "run", a="rr", b="wr", c="ww"))
    assert browser.texts("#headlines strong")[:3] == ["50.0%", "66.7%", "6"]
    browser.press("j", "l")
    assert browser.texts(".answer, .gold") == ["b1 z", "1"]
    browser.pick("verdict", "wrong")
    assert browser.texts(".name") == ["b", "c"] and browser.texts("#found") == ["3 of 6 rollouts"]
    browser.press("/", *"C1 Y", "Enter", "ArrowDown")
    assert browser.texts(".name") == ["c"] and browser.texts("mark") == ["c1 y"]
    browser.press("/", "j", "j", "Enter", "j", "m")
    assert browser.texts("#task") == ["No rollout matches."]


@in_chromium
def test_light_and_dark(show, browser, tmp_path):
    def brightness():
        return browser.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")

    show(graded(tmp_path / "run", a="r"))
    browser.open(tmp_path / "page.html", dark=True)
    assert brightness() < 50
    browser.press("t")
    assert brightness() > 200


def test_a_search_shows_each_branch_with_its_value(show, browser, tmp_path):
    first = Step.root(task("a").messages).child(0, turn=Turn("Plan.\n\n", "Plan.", finish="pause"))
    good, poor = (first.child(t, turn=Turn(t, f"Plan.\n\n{t}"), stop_reason=StopReason.ANSWER) for t in ("One", "Two"))
    outcome = Outcome(Trajectory(good), 9, (poor,), True, {first.id: 0.5, good.id: 0.9, poor.id: 0.1})
    show(write_run(tmp_path / "run", [(task("a"), [(outcome, Score.of(True, "1", ""))])], CHAT, guided=True))
    assert browser.texts(".node") == ["0.50", "0.90", "0.10"] and browser.texts(".said pre") == ["Plan.", "One"]
    assert "guided by the answer key" in browser.texts("#headlines")[0]
    browser.press("b")
    assert browser.texts(".said pre") == ["Plan.", "Two"]


def test_labels_marks_and_their_agreement(show, browser, tmp_path):
    run = graded(tmp_path / "run", a="w")
    label(run, record(run, "a"), 6, 2, 0)
    mark(run, record(run, "a"), "ci")
    show(run)
    assert browser.texts(".node") == ["0.75", "0.25", "0.00"]
    assert browser.texts(".badge")[2:4] == ["good, 2 of 8 right", "person: incorrect"]
    assert browser.texts("#headlines .card")[-1] == "Agreement with people50.0%on 2 steps"


def test_the_mask_covers_what_the_export_trains_on(show, browser, tmp_path):
    call = '<tool_call>\n{"name": "calculator", "arguments": {"expression": "2*3"}}\n</tool_call>'
    run, _ = exact_run(tmp_path, call, "It is 6 😀", tools=[calculator])
    (segment,) = record(run, "a").trajectory.segments()
    assert not show(run).notes
    browser.press("m")
    masks = browser.evaluate("[...document.querySelectorAll('.tokens > * > *')].map((t) => +t.matches('.mask1 *'))")
    assert masks == segment.loss_mask
    assert browser.texts(".mask1") == [call.replace("\n", "↵\n") + "<|im_end|>", "It is 6 😀<|im_end|>"]

    shutil.rmtree(tmp_path / "model")
    assert "Cannot load the tokenizer" in show(run).notes[0]
    browser.press("m")
    assert sum(int(text.split()[0]) for text in browser.texts(".mask1")) == sum(segment.loss_mask)
    assert "only counted" in browser.texts("#task")[0]


def test_the_wrong_tokenizer_is_refused(tmp_path):
    run, _ = exact_run(tmp_path / "a", "It is 6")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b/model/tokenizer.json").write_text(
        (tmp_path / "a/model/tokenizer.json")
        .read_text()
        .replace('"6"', '"@@"')
        .replace('"7"', '"6"')
        .replace('"@@"', '"7"')
    )
    with pytest.raises(UsageError, match="do not decode to its text"):
        write_page([run], tmp_path / "page.html", tokenizer=str(tmp_path / "b/model"))
    assert not list(tmp_path.glob("*page*"))


def test_runs_share_the_plots_and_keep_the_open_task(show, browser, tmp_path):
    show(graded(tmp_path / "x/run", a="rw", b="rr"), graded(tmp_path / "y/run", a="ww", b="wr"))
    assert browser.texts("#runs button") == ["x/run", "y/run"] and len(browser.texts(".line")) == 6
    browser.press("j", "r")
    assert browser.texts("#headlines strong")[0] == "25.0%" and browser.texts("#task h2") == ["Task b"]
    assert str(tmp_path) not in (tmp_path / "page.html").read_text()


def test_a_sample_is_stated_and_the_figures_cover_all(show, browser, tmp_path):
    page = show(graded(tmp_path / "run", **{f"t{n}": "rw" for n in range(150)}), detail=10, task="t77")
    assert (page.rollouts, page.shown) == (300, 10)
    assert browser.texts("#found") == ["10 rollouts in a sample of 5 of 150 tasks. The figures above cover all 300."]
    assert browser.texts("#task h2") == ["Task t77"] and browser.texts(".count")[:2] == ["150", "150"]


def test_runs_with_nothing_scored_or_nothing_at_all(show, browser, tmp_path):
    show(graded(tmp_path / "ungraded", a="-"), write_run(tmp_path / "empty", [], CHAT))
    assert browser.texts(".verdict b") == ["– ungraded"]
    browser.press("r", "j")
    assert browser.texts("#found") == ["0 rollouts"]


def test_memory_does_not_grow_with_the_run(tmp_path):
    def peak(tasks):
        made = [(task(f"t{n}"), [rollout(task(f"t{n}"), "x" * 5000)]) for n in range(tasks)]
        run = write_run(tmp_path / str(tasks), made, CHAT)
        tracemalloc.start()
        try:
            write_page([run], tmp_path / "page.html", detail=20)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(50) + 200_000 > peak(1000)  # The larger run's rollouts take 15 MB.


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--html", "run/run.json"], "ends in .html"),
        (["--html", "page.html", "--json"], "cannot be combined with"),
        (["--html", "page.html", "--task", "z"], "no task 'z'"),
        (["--html", "page.html", "--detail", "0"], "1 or more"),
        (["--detail", "5"], "add --html"),
    ],
)
def test_bad_options_are_named(tmp_path, monkeypatch, capsys, flags, message):
    graded(tmp_path / "run", a="r")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main(["report", "run", *flags])
    assert message in capsys.readouterr().err
