"""What hosted models cost, in dollars. Prices are those bundled with `genai-prices`; nothing is fetched."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_HOSTED_NAMES = {"openai": r"gpt-\d|o\d($|-)|chatgpt-", "anthropic": "claude-", "gemini": "gemini-"}


@dataclass(slots=True)
class Bill:
    cost: float | None = None
    """`None` until a request with a known price is made."""

    def add(self, cost: float | None) -> None:
        if cost is not None:
            self.cost = (self.cost or 0.0) + cost


_bill: ContextVar[Bill | None] = ContextVar("bill", default=None)


@contextmanager
def billing() -> Iterator[Bill]:
    """Adds up every request made in the block: those of all branches, and of judges, sub-agents and simulated users."""
    token = _bill.set(bill := Bill())
    try:
        yield bill
    finally:
        _bill.reset(token)


def charge(cost: float | None) -> None:
    if bill := _bill.get():
        bill.add(cost)


def maker_of(model: str) -> str | None:
    """The provider of a model that is only ever hosted, going by its name."""
    return next((provider for provider, names in _HOSTED_NAMES.items() if re.match(names, model)), None)


def list_price(model: str, url: str, **tokens: int) -> float | None:
    """The price at the provider whose API is at this address, or `None` if that is not known."""
    from genai_prices import Usage, calc_price

    try:
        return float(calc_price(Usage(**tokens), model, provider_api_url=url).total_price)
    except (LookupError, ValueError):
        return None
