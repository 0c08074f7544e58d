"""Takes the final answer out of a message, without knowing the reference.

Boxes count first, then "the answer is", then the closing sentence. Rival answers come out together as one list, which
matches only a reference that has all of those values.
"""

import re
from itertools import pairwise

from workings.rewards.claims import (
    CONCLUSION,
    DOUBT,
    MATHS_SPAN,
    Claim,
    NoAnswer,
    UnclearAnswer,
    alternatives,
    bounded,
    claims,
    closing_sentences,
    visible,
)
from workings.rewards.maths.units import KNOWN, split_unit
from workings.rewards.numerals import MULTIPLIER, PARTS, SCALES, SMALL, in_digits

_PROSE_WORD = re.compile(
    r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|log|exp|and|inf)\b)(?:[A-Za-z]{3,}|is|be|of|to|so|So|It|He|We|I)\b"
)
_TEXT_GROUP = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end|operatorname)\s*\{[^{}]*\}")
_ATOM = (
    r"(?:\\?[$€£¥₹])?(?:\d|\.\d|[√π½¼¾]|\\[a-z]+|sqrt(?=\())"
    r"(?>(?:[\w^√π°%{}\\²³½¼¾]|/(?=[\w\\(√])|[.,:](?=\d)|(?<=\de)-|\([^()\s]*\))*)"
)
_VALUE = re.compile(
    rf"{MATHS_SPAN}|[(\[][-−\d./ ]+(?:,[-−\d./ ]+)+[)\]]"
    rf"|(?<![\w.^])(?!\d+(?:st|nd|rd|th)\b)(?:[-−–±]|(?i:minus|negative) )?(?:\$[-−])?{_ATOM}"
    rf"(?>(?: ?[-–+*/×x÷=^] ?[-−]?{_ATOM}| \d+/\d+|(?<=\d) \d{{3}}\b)*)(?: (?:{'|'.join(SCALES)})\b)?"
)
_JOINER = re.compile(
    r"(?:[A-Za-z]+ ?){0,2}?[ ,(]*\b(?:or|to)\b(?: (?:maybe|perhaps|possibly|even))? *(?:\w ?= ?)?"
    r"|[\s,;/•*-]*(?:(?:and|then) *)?(?:\w ?= ?)?"
)
_ASSERTED = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|equal to|total of|gives?|get)\b\)?|\b[Ii]t's|[=≈:])"
    r"(?: (?:approximately|about|exactly|indeed|therefore|thus|just|only|still))?[\s:]*\Z"
)
_COMPUTED = re.compile(r"=[^=]*(?:\d|π|\\pi)[^=]*\Z")
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|for|after|over|per|each|every|on|at|from|with|within|during|among|across|all|the|of|if|by|than|into)"
    r"(?<!total of)(?:(?<=from|..by) [a-z]+ing)? \Z|\b(?!only|exactly|just|about|so|thus)(?-i:[A-Z][a-z]+) \Z",
    re.I,
)
_OPERATOR = r"(?:times|plus|minus|divided by|multiplied by|to the power of)"
_DENIED = re.compile(
    r"(?:\bnot|n't|\bnever|\b(?:more|less|greater|fewer|larger|smaller) than|\bbetween|[<>≠]"
    rf"|\b(?:half|root|square|cube) of|\btwice|\d {_OPERATOR})(?: be| equal to)? ?\Z"
)
_QUALIFIED = re.compile(
    rf" ?\(?(?:{MULTIPLIER})"
    rf"| ?(?:or (?:more|less|fewer|so|{SMALL})|and a half|squared|cubed|factorial|is (?:wrong|incorrect|not)"
    rf"|(?:{'|'.join(PARTS[1:])})s|{_OPERATOR} \d+|[a-z]+(?: and|,)? \d+ (?:minutes|seconds|inches|cents|ounces))\b"
)
_CASES = re.compile(r"\b(?:or|otherwise|depending)\b|\bif\b.*\bif\b")
_ASIDE = re.compile(r"<<[^<>]*>>|(?<![\w)])\*\*|\*\*(?![\d(])|```(?s:.*?)(?:```|\Z)|[`\"“”]")
_OPENING = re.compile(r"(-?\$?\d(?:[\d,./]*\d)?%?)[ \r]*\n\s*[A-Z][a-z]")
_SUPPORT = re.compile(
    r"(?<!and)(?<!but)(?<!,),? (?:since|because) [^,]{1,200}\Z|, which is \S+ (?:more|less|fewer) than.*"
    r"| \(\$?\d[^()\\]{0,60} [a-z]{2}[^()\\]{0,60}\)|: \d+ [a-z]+ [^=]{0,100}and \d[^=]{0,100}\Z"
    r"|,? or (?:about|approximately|roughly) \S+\Z"
)
"""A reason, a breakdown or a rounding that follows the value."""
_PHRASE = re.compile(r"[-$€£]*\d[\d,.–/-]*(?: (?!because|since|is\b)[^\W\d][\w/]*| \d+| \([a-z]+\)){1,4}")
"""A number and a few words, such as "3 lakh rupees". Marked as the answer, it is taken whole."""
_QUANTITY = re.compile(r"-?[$€£¥₹\\]|\S+(?:[%°]| (?!(?:of|in|on|at|for|and|to|is|was|has|\w+ed)\b)[a-z])")
_TALK = re.compile(r"(?i)error|exception|traceback|fail|\b(?:(?-i:I)|let me|let's|attempts?|(?:step|line)(?= \d))\b")
"""Words about the work itself. Beside them, only a number that a verb asserts is an answer."""
_SIGN_OFF = re.compile(r"\b(?:hope|let me know|feel free|happy to help)\b", re.I)
_UNIT = re.compile(r" ((?:square |cubic )?[A-Za-z]+(?:\^?[23²³]|/[a-z]+| per [a-z]+)?)(?:[ !]*\Z|[,;]| \()")


def extract_answer(message: str | None) -> str | None:
    """The final answer as the model wrote it, or `None` if it gave none."""
    try:
        return ", ".join(dict.fromkeys(stated_answers(text := visible(message), claims(text))))
    except NoAnswer:
        return None


def stated_answers(text: str, standing: list[Claim]) -> list[str]:
    """Each answer that a message's visible text gives. Raises `NoAnswer`, with the reason."""
    answers = [_boxed(claim.text) if claim.boxed else _stated(claim.text) for claim in standing]
    if any(answers):
        answers += [_leading_value(other) for other in alternatives(text, standing)]
    elif standing and not re.search(r"\d", text[standing[-1].start :]):
        answers = [standing[-1].text.strip("*! ")]
    else:
        answers = _unmarked(text)
    return [bounded(answer) for answer in answers if answer]


def is_bare(text: str) -> bool:
    """Whether the text is maths with no sentence around it."""
    return not _PROSE_WORD.search(_TEXT_GROUP.sub("", text))


def _boxed(text: str) -> str:
    """A box is taken whole, unless it holds a sentence that gives one value: "The variance is 1"."""
    return (re.match(r"The [^.?]+ is ", text) and _in_sentence(text.removesuffix("."))) or text


def _stated(statement: str) -> str | None:
    """The value in what follows "the answer is"."""
    statement = _ASIDE.sub("", statement).strip("! ")
    if is_bare(statement):
        statement = re.sub(MATHS_SPAN, lambda span: span[0].replace("\n", " "), statement)
        return re.sub(r"(?:\A|\s*\n)\s*(?:[-*•] )?", ", ", statement).removeprefix(", ")
    return statement if _PHRASE.fullmatch(statement) else _in_sentence(statement, stated=True)


def _leading_value(text: str) -> str | None:
    value = _VALUE.match(text.lstrip("* "))
    return value[0] if value and re.search(r"\d", value[0]) else None


def _unmarked(text: str) -> list[str | None]:
    if not _ASIDE.sub("", text).strip() and not is_bare(text.strip("`")):
        raise NoAnswer("the message is only code, and states no answer")
    text = _ASIDE.sub("", text).strip() or text.strip("`")
    if len(text) < 1000 and is_bare(text) and not re.search(r"\. ", text):
        return [_stated(text)]
    sentences = [sentence for sentence in closing_sentences(text) if not _SIGN_OFF.search(sentence)]
    if sentences and text.endswith(f"{sentences[-1]}?"):
        sentences.pop()
    if len(sentences) > 1 and _is_comment(sentences[-1]):
        sentences.pop()
    if not sentences or any(map(DOUBT.search, sentences[-2:])):
        raise NoAnswer("the message does not commit to an answer")
    if (opening := _OPENING.match(text)) and not CONCLUSION.match(sentences[-1]) and "=" not in sentences[-1]:
        return [opening[1]]  # The answer on a line of its own, and then the reasons.
    if answer := _in_sentence(sentences[-1]):
        return [*_parallel(sentences), answer]
    if len(sentences) == 1 and not re.search(r"\d", text):
        return [sentences[0]]
    raise UnclearAnswer("the message states no single final answer")


def _is_comment(sentence: str) -> bool:
    """Whether a sentence only remarks on the one before: "This holds for all n > 4"."""
    if not re.match(r"(?:This|These|That)\b(?!.*\b(?:not|wrong|incorrect)\b)", sentence) or DOUBT.search(sentence):
        return False
    return all(re.search(r"[<>≤≥]|\\[lg]e", value[0]) for run in _runs(sentence) for value in run)


def _parallel(sentences: list[str]) -> list[str | None]:
    """The value of the sentence before the last, if it offers a rival: "It is 12. It is 13." or "12. Or 13."."""
    if len(sentences) < 2:
        return []
    before, last = (_VALUE.sub("#", sentence) for sentence in sentences[-2:])
    repeats = before == last and not re.search("=", sentences[-1])
    return [_in_sentence(sentences[-2])] if repeats or re.match(r"(?:Or|Alternatively|Otherwise)\b", last) else []


def _in_sentence(sentence: str, *, stated: bool = False) -> str | None:
    """The one value, or run of joined values, that a sentence asserts."""
    sentence = sentence if re.search(r"\d", sentence) else in_digits(sentence)
    if (support := _SUPPORT.search(sentence)) and not DOUBT.search(sentence) and _runs(sentence[: support.start()]):
        sentence = sentence[: support.start()] + sentence[support.end() :]
    runs = _runs(sentence)
    lead_ins = [sentence[max(0, run[0].start() - 40) : run[0].start()] for run in runs]
    asserted = [
        i
        for i, lead_in in enumerate(lead_ins)
        if _ASSERTED.search(lead_in) or (stated and not lead_in) or _COMPUTED.search(runs[i][-1][0])
    ]
    if not asserted and runs and CONCLUSION.fullmatch(lead_ins[0]):
        asserted = [0]
    # Otherwise only a quantity can be the answer: "18 eggs" or "$18", but not the 3 of "Error on line 3".
    central = [
        i
        for i, run in enumerate(runs)
        if stated
        or CONCLUSION.match(sentence)
        or (not _CIRCUMSTANCE.search(lead_ins[i]) and _QUANTITY.match(sentence, run[-1].start()))
    ]
    central = [i for i in central if not _CIRCUMSTANCE.search(lead_ins[i])] or central
    if _TALK.search(sentence) and not CONCLUSION.match(sentence):
        central, asserted = [], [i for i in asserted if not lead_ins[i].endswith(": ")]
    candidates = asserted or central
    if not candidates or (len(candidates) > 1 and not asserted):
        return None
    if len(runs) > 1 and (DOUBT.search(sentence) or _CASES.search(sentence)):
        return ", ".join(_spelt(value) for run in runs for value in run)
    chosen = candidates[0] if stated and not lead_ins[0] else candidates[-1]
    run, rest = runs[chosen], sentence[runs[chosen][-1].end() :]
    if _DENIED.search(lead_ins[chosen]) or _QUALIFIED.match(rest):
        return None
    return ", ".join(map(_spelt, run)) + _unit(rest, stated)


def _unit(rest: str, stated: bool) -> str:
    """A measure that follows the value, or any word that ends a stated one."""
    if not (found := _UNIT.match(rest)):
        return ""
    unit = rf" \text{{ {found[1]}}}"
    return unit if stated or KNOWN.intersection(split_unit(f"1{unit}")[1]) else ""


def _runs(sentence: str) -> list[list[re.Match[str]]]:
    values = list(filter(_is_value, _VALUE.finditer(sentence)))
    runs = [values[:1]] if values else []
    for before, value in pairwise(values):
        gap = sentence[before.end() : value.start()]
        if len(gap) < 60 and _JOINER.fullmatch(gap.strip()):
            runs[-1].append(value)
        else:
            runs.append([value])
    return runs


def _is_value(found: re.Match[str]) -> bool:
    """A formula that only names something, such as $n$ or $ABC$, is prose, unless the sentence ends on "is" and it."""
    closes = found.end() == len(found.string) and found.string.endswith(" is ", 0, found.start())
    return closes or bool(re.search(r"(?<![_\d])(?<!_\{)\d|[=+π½¼¾]|\\(?:pi|frac|infty)", found[0]))


def _spelt(value: re.Match[str]) -> str:
    return re.sub(r"(?i:\A(?:minus|negative) )", "-", value[0])
