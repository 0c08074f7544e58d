"""Chooses the policy for a model name and an address."""

from collections.abc import Sequence

from workings.policies.base import Policy

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def connect(
    model: str | None = None,
    *,
    base_url: str | Sequence[str] | None = None,
    tool_format: str | None = None,
    api_key: str | None = None,
) -> Policy:
    raise NotImplementedError
