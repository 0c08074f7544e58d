"""A letter or a symbol beside a number counts where it may change the value."""

import pytest

from support.answers import scored
from workings.rewards import MathVerifier, ShortAnswerVerifier


@pytest.mark.parametrize(
    ("kind", "gold", "right", "wrong"),
    [
        (MathVerifier, "3", r"3\text{ m}", r"3\text{ M}"),
        (MathVerifier, "3", r"\$3", r"\$3\text{ m}"),
        (MathVerifier, "3000000", r"\$3\text{ M}", r"3\text{ M}"),
        (MathVerifier, r"3\text{ M}", r"3.0 \mathrm{M}", r"3\text{ mM}"),
        (MathVerifier, r"3\text{ MW}", "3", r"3\text{ mW}"),
        (MathVerifier, r"5\text{ MB}", r"5\text{ mb}", r"5\text{ Mb}"),
        (MathVerifier, r"5\text{ Mb/s}", r"5.0\,\mathrm{Mb/s}", r"5\text{ MB/s}"),
        (ShortAnswerVerifier, "64 kB", "64 KB", "64 Kb"),
        (ShortAnswerVerifier, "16 GB", "16 gb", "16 Gb"),
        (ShortAnswerVerifier, "100 Mbps", "100 mbps", "100 MBps"),
        (ShortAnswerVerifier, "a 3 MW turbine", "3 mw turbine", "3 mW turbine"),
        (MathVerifier, "\uff11\uff0e\uff15", "1.5", "15"),
        (ShortAnswerVerifier, "3", "3", "≥3"),
        (ShortAnswerVerifier, "<5 mm", "< 5 mm", ">5 mm"),
        (ShortAnswerVerifier, "0.5", "50%", "0.5%"),
        (ShortAnswerVerifier, "$5", "5", "€5"),
    ],
)
async def test_what_stands_beside_a_number(kind, gold, right, wrong):
    verifier = kind()
    try:
        assert [(await scored(verifier, gold, rf"\boxed{{{said}}}")).reward for said in (right, wrong)] == [1, 0]
    finally:
        await verifier.aclose()
