"""Notices when a message takes back an answer that it has given, and what it puts in its place.

It may replace the answer ("Actually, 26"), disown it ("Wait, that is wrong"), or reconsider it and arrive somewhere
else ("I forgot one. That makes 26"). Words that could as well be a check or an apology leave the answer standing.
Like `claims`, nothing here sees the key.
"""

import re

from workings.rewards.numerals import in_digits

WITHDRAWAL = re.compile(
    r"\b(?:wrong|incorrect|mistaken?|error|oops|wait|scratch that|correction|corrected|miscalculated|miscounted"
    r"|misread|contradicts|actually|the correct|I meant?|on second thoughts?|not (?:right|correct))\b"
    r"|n't (?:right|correct)",
    re.I,
)
_RESERVATION = re.compile(
    r"\b(?:(?:if|unless|in case|might|may|could|maybe|perhaps|no|nothing|not(?! right| correct))\b[^.,\n]{0,30}"
    r"(?:wrong|incorrect|mistake|error|not right|not correct))"
    r"|\b(?:or|otherwise|alternatively|maybe|perhaps|possibly|(?:could|might|may)(?: also| actually)? be)\W{0,9}\Z",
    re.I,
)

_CLAUSE = r"(?<=[.,;!?…()\n—–}$*>\]-]) {0,3}\*?\*?(?=[A-Za-z])(?:(?i:but|oh|ah|or),? )?"
"""Where a clause begins. Elsewhere these words may be part of an answer, as in "Love Actually"."""
_PAUSE = r"[\s,.:;!…*—–]{1,6}(?:- )?"
_HESITATION = (
    r"(?:actually|wait|hmm+|hold on|hang on|oops|whoops|on (?:second thoughts?|reflection)|correction"
    r"|(?:let me|let's) (?:re(?:calculate|compute|count|consider|do|think)|correct (?:that|this|myself)))\b"
)
_NO = r"(?:no|nope)(?=[,.!:—]| wait| actually| it\b)(?!, (?:because|since))"
_THAT = r"(?:that|this|which|it)(?: answer)?"
_IS_WRONG = (
    r"(?:(?: is| was|'s) (?:actually )?(?:wrong|incorrect|a mistake|an error|not (?:right|correct|it|the answer))"
    r"|(?: is| was| can)(?:n't|'t|not)(?: be)? (?:right|correct|it))\b"
)

_INTERJECTION = (
    rf"(?:{_HESITATION}|(?<=, ){_NO}|{_NO}(?!\.)|sorry|my (?:bad|mistake)|scratch that|edit(?=:)|I meant?"
    r"|rather(?!\W+than))"
)
_IT_IS = (
    r"(?:(?:it|that)(?:'s| is| should be| must be| has to be)(?: actually| really)?|should be|(?:that )?makes?"
    r"(?: that| it)?|I(?:'ll| will|'d| would)? (?:say|get|think it(?:'s| is)|choose|pick|go with))"
)
_OUTRIGHT = (
    r"(?:(?:it|that)(?:'s| is) actually|(?:it|that) should (?:actually )?(?:be|have been)|make (?:that|it)"
    r"|(?:I )?(?:change|correct|revise) (?:that|it|my answer) to|not \S{1,20}(?:,| but)"
    r"|the (?:correct|right|actual|real) (?:value|result|total|number|one|option|choice) is)"
)
_WORD = r"(?>(?:[^\s.,;!?*()<]|[.,](?=\w)|\([^()\n]{1,30}\)){1,60})"
_CORRECTION = re.compile(
    rf"{_CLAUSE}(?i:(?:{_INTERJECTION}{_PAUSE}){{1,4}}(?:{_IT_IS} )?|{_OUTRIGHT} )\*?\*?"
    rf"(?=(?P<new>{_WORD}(?: {_WORD}){{0,8}}?)[*)]{{0,3}}(?: is (?:correct|right|the answer)| instead)?"
    r"(?:[.!]{1,3}(?:\s|\Z)| {0,3}(?:\n|\Z|</)|,? (?:not|because|since)\b))"
)

_DISOWNED_AT_ONCE = re.compile(
    # With a reason, "This is incorrect" may explain the answer to a question about what is incorrect.
    rf"(?:\\[)\]]|</\w+>|\W){{0,12}}(?:(?:{_THAT})?{_IS_WRONG}[^\w\n]{{0,3}}(?:\Z|(?<=[.!] )|\n)"
    rf"|(?:(?:no|but|however)\W{{1,3}}){{1,2}}{_THAT}{_IS_WRONG})",
    re.I,
)
_ERRED = (
    r"I(?: think I)?(?:'ve| have)? (?:was wrong|am wrong|made an? (?:mistake|error)|mis(?:calculated|counted|read))"
    r"(?![^.\n]{0,60}\b(?:earlier|before|previous|initial|first))"
)
_DISOWNED = re.compile(
    rf"{_CLAUSE}(?i:(?:{_HESITATION}{_PAUSE}){{1,3}}(?:(?:{_NO}{_PAUSE})?(?:{_THAT}{_IS_WRONG}|{_ERRED})|no[.!]*\Z)"
    rf"|no,? wait\W{{0,3}}\Z|my answer{_IS_WRONG}|I (?:take (?:that|it) back|(?:retract|withdraw) (?:that|it|this|my))"
    r"|(?:(?:scratch|ignore|disregard|forget) (?:that|my answer)|never ?mind)(?! \w))"
)

_ADMISSION = re.compile(rf"{_CLAUSE}(?i:I (?:forgot|missed|overlooked)|{_ERRED}|if {_THAT}{_IS_WRONG})")
_SECOND_THOUGHT = re.compile(rf"{_CLAUSE}(?i:{_HESITATION})")
_CHECK = re.compile(r"\b(?:check|verif|confirm|substitut|plug)", re.I)
_CONCLUDES = re.compile(rf"(?:(?:\A|[,;:] |\bso ){_IT_IS}|\bso),? \*?\*?", re.I)
_COMPUTES = re.compile(r"(?:\b(?:is|are|ha(?:s|ve)|gives|leaves)|=) \*?\*?")

_SENTENCE_LIKE = re.compile(
    r"(?i:\b(?:is|are|was|were|ha[sdv]e?|do|does|did|it|that|this|I|we|let|not|too|maybe|perhaps|possibly|correct"
    rf"|right|fine|ok|okay|good|{_HESITATION}))\b|(?<!\b[a-z] )(?<!\b[a-z])="
)
_VALUE = re.compile(r"[-−$€£(\[]*(?:\d|\.\d|\\[a-z(\[])|[a-z] ?[-+=^] ?\w")
_NAME = re.compile(r"[*(]*(?:the |option )?\(?[A-Z]")
_VERDICT = re.compile(r"\W*(?:yes|no|true|false)\b", re.I)
_VERDICTS = re.compile(rf"(?:{_VERDICT.pattern}){{2,}}\W*", re.I)


def withdraws(between: str) -> bool:
    """Whether the text between two answers takes back the first, and does not only offer the second beside it."""
    return bool(WITHDRAWAL.search(between) and not _RESERVATION.search(between))


def replacement(text: str, start: int, answer: str) -> tuple[int, int] | None:
    """Where the last answer is that the text from `start` puts in the place of `answer`."""
    offers = (found.span("new") for found in _CORRECTION.finditer(text, start) if _is_like(found["new"], answer))
    return max(offers, default=None)


def disowned(text: str, start: int, end: int) -> int | None:
    """Where the text from `start` has finished calling an answer wrong. The answer's own sentence ends at `end`."""
    found = _DISOWNED_AT_ONCE.match(text, end) or _DISOWNED.search(text, start)
    return found.end() if found else None


def reconsidered(text: str, start: int, answer: str) -> str | None:
    """What the text from `start` arrives at after it has had doubts of `answer`. It may be the same again."""
    admission = _ADMISSION.search(text, start) or _DISOWNED.search(text, start)
    if not (doubt := admission or _SECOND_THOUGHT.search(text, start)):
        return None
    rest = text[max(doubt.end(), len(text) - 2000) :]
    closing = re.split(r"[.!?]\s+(?=\S)", rest)[-1].rstrip(".!* ")
    verbs = list(_CONCLUDES.finditer(closing))
    if admission:
        verbs += _COMPUTES.finditer(closing)
    elif _CHECK.search(rest) or answer in rest:  # A check's own sums give other numbers than the answer.
        return None
    said = closing[max(verb.end() for verb in verbs) :] if verbs else ""
    return said if _is_like(said, answer) else None


def _is_like(new: str, answer: str) -> bool:
    """Whether some words could be an answer of the same kind as the one given: a verdict, a value or a name."""
    if not new or _SENTENCE_LIKE.search(new) or _VERDICTS.fullmatch(answer):
        return False
    if _VERDICT.match(answer) or _VERDICT.match(new):
        return bool(_VERDICT.match(answer) and _VERDICT.fullmatch(new))
    if _VALUE.match(in_digits(new)):
        return bool(re.search(r"[\d\\]", in_digits(answer[:200])))
    if _NAME.match(answer):
        return bool(_NAME.match(new)) and new.count(" ") < 4
    return " " not in new and answer.partition(" ")[0].strip("*,.").isalpha() and not re.search(r"\d", answer)
