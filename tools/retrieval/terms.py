"""Text as index terms, in any script. Documents and queries go through the same steps."""

import unicodedata
from functools import lru_cache

import regex
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)", regex.V1)
# Accents and vowel points that writers and searchers often leave out, and soft hyphens.
_OPTIONAL = regex.compile(r"[\u00ad\u0300-\u036f\u05b0-\u05bd\u064b-\u0652]")
_ASCII_WORDS = bytes(ord(chr(code).lower()) if code < 128 and chr(code).isalnum() else 32 for code in range(256))
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)

_stem = lru_cache(maxsize=2**18)(Stemmer.Stemmer("english", 0).stemWord)


def _words(text: str) -> list[str]:
    """Words in lower case. Scripts that are written without spaces give each character and each pair."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    folded = unicodedata.normalize("NFC", _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold()))
    words = []
    for run, word in _RUNS.findall(folded):
        words += [word] if word else [*run, *map(str.__add__, run, run[1:])]
    return words


def text_terms(text: str) -> list[str]:
    """Common words are indexed too, so that "The Who" can be found."""
    return list(map(_stem, _words(text)))


def query_terms(query: str) -> list[str]:
    """Common words count only in a query that has no others."""
    words = _words(query)
    return list(map(_stem, [word for word in words if word not in _STOPWORDS] or words))
