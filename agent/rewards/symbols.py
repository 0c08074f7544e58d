"""Symbols of units whose letter case is their meaning: `Mb` is not `MB`, and `mW` is not `MW`."""

import re

# Only as the standards write them. A symbol typed all in lower case, such as "gb" or "mhz", may be either.
_SYMBOL = re.compile(r"(?<![^\W\d])(?:[KMGTP]i?[bB](?:ps)?|kB(?:ps)?|[mM](?:[AJNVWΩ]|[AW]h|Pa|Hz|eV))(?!\w)")


def units_differ_in_case(first: str, second: str) -> bool:
    """Whether two answers have units that would be taken for the same one if letter case were ignored."""
    ours, theirs = ({symbol.replace("k", "K") for symbol in _SYMBOL.findall(text)} for text in (first, second))
    return not {symbol.lower() for symbol in ours - theirs}.isdisjoint(symbol.lower() for symbol in theirs - ours)
