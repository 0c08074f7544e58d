"""Thinking is told from speech in every family's marks, wherever the stream is cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workings.policies.formats import FORMATS, Splitter
from workings.policies.formats.thinking import CHANNEL_MARKS, MARKS, before_thinking, left_open

pytestmark = pytest.mark.usefixtures("capped")

FORMAT = FORMATS["hermes"]
HEADERS = {
    CHANNEL_MARKS[0]: "<|start|>assistant<|channel|>final<|message|>",
    CHANNEL_MARKS[1]: "<|start|>assistant to=user<|message|>",
    CHANNEL_MARKS[2]: "<|message_model|><|content_text|>",
}
WORDS = st.lists(st.sampled_from(["a", "é", " ", "\n", "<", "<|", "[", "to=", "think", ">", "/", "🙂"])).map("".join)
PROSE = WORDS.map(lambda words: f"A{words}.").filter(lambda text: "think>" not in text)
PIECES = [piece for marks in MARKS for piece in marks] + [*HEADERS.values(), "<|start|>", "a", " ", "\n", "<|"]


def streamed(text, size):
    splitter = Splitter(FORMAT, ())
    deltas = [delta for at in range(0, len(text), size) for delta in splitter.feed(text[at : at + size])]
    last, parsed = splitter.close()
    shown = tuple("".join(d.text for d in deltas + last if d.thinking == kind) for kind in (True, False))
    assert shown == (parsed.thought, parsed.content)
    assert parsed == FORMAT.parse(text, ())
    return shown


@given(st.sampled_from(MARKS), PROSE, PROSE, st.integers(1, 12))
def test_thought_and_speech_come_back_apart(marks, thought, speech, size):
    assert streamed(f"{marks.start}{thought}{marks.end}{HEADERS.get(marks, '')}{speech}", size) == (thought, speech)


@given(st.sampled_from(MARKS), PROSE, st.integers(1, 12))
def test_thinking_that_is_cut_off_says_nothing(marks, thought, size):
    assert streamed(marks.start + thought, size) == (thought, "")


@given(st.sampled_from(MARKS), st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.integers(1, 12))
def test_any_order_of_marks_streams_as_it_parses(marks, text, size):
    streamed(marks.start + text, size)


@given(st.sampled_from(MARKS), PROSE)
def test_a_prompt_that_opens_thinking_is_known(marks, prompt):
    assert (left_open(prompt), left_open(f"{prompt}{marks.start}\n")) == (None, marks)
    assert before_thinking(f"{prompt}{marks.start}\n\n{marks.end}\n") == prompt


@pytest.mark.parametrize("run", [" ", "<think>", "</think>", "<|channel|>", "<|start|>assistant", "to=a"])
def test_long_runs_take_linear_time(run):
    """At this length, work that grows with the square overruns the cap."""
    text = run * (400_000 // len(run)) + "x"
    assert before_thinking(text) == text
    for opening in ("", MARKS[0].start, CHANNEL_MARKS[0].start + CHANNEL_MARKS[0].end):
        parsed = FORMAT.parse(opening + text, ())
        assert (parsed.thought + parsed.content).endswith("x")
