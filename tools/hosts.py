"""What every HTTP client here must agree on: which hosts are this machine, and how long a host has asked us to wait."""

import ipaddress
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

UNPROXIED: Mapping[str, None] = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
"""httpx's `mounts` that keep this machine's traffic, and the keys in it, away from a proxy in the environment."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds of waiting that a reply asks for, if it does."""
    milliseconds = header_number(headers.get("retry-after-ms"))
    return seconds_until(headers.get("retry-after")) if milliseconds is None else max(milliseconds / 1000, 0)


def seconds_until(text: str | None) -> float | None:
    """Seconds from now, from a header that holds those, an HTTP date, or a Unix time in seconds or milliseconds."""
    number = header_number(text)
    if number is None:
        with suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(text or "").timestamp() - time.time(), 0)
        return None
    return max(number if number < 1e9 else (number / 1000 if number > 1e11 else number) - time.time(), 0)


def header_number(text: str | None) -> float | None:
    with suppress(ValueError):
        if text and math.isfinite(number := float(text)):
            return number
    return None
