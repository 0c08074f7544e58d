"""Text as index terms, in any script. Documents and queries go through the same steps."""

import unicodedata
from itertools import filterfalse

import regex
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)", regex.V1)
# Accents and vowel points that writers and searchers often leave out, and soft hyphens.
_OPTIONAL = regex.compile(r"[\u00ad\u0300-\u036f\u05b0-\u05bd\u064b-\u0652]")
_ASCII_WORDS = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256)).lower()
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)


def split_words(text: str) -> list[str]:
    """Words in lower case, in no order. Scripts written without spaces give each character and each pair."""
    pieces = text.encode(errors="replace").translate(_ASCII_WORDS).decode().split()
    if text.isascii():
        return pieces
    words, rest = list(filter(str.isascii, pieces)), " ".join(filterfalse(str.isascii, pieces))
    folded = unicodedata.normalize("NFC", _OPTIONAL.sub("", unicodedata.normalize("NFKD", rest).casefold()))
    for run, word in _RUNS.findall(folded):
        words += [word] if word else [*run, *map(str.__add__, run, run[1:])]
    return words


def stems(words: list[str]) -> list[str]:
    # A stemmer is cheap to make, and one cannot be shared between threads.
    return list(Stemmer.Stemmer("english", 0).stemWords(words))


def query_terms(query: str) -> list[str]:
    """Common words are indexed, and count only in a query that has no others, such as "The Who"."""
    words = split_words(query)
    return stems([word for word in words if word not in _STOPWORDS] or words)
