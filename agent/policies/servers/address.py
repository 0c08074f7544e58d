"""Where a server is, and which key it may be shown. A key from the environment goes only to the host it is for."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

import httpx

from workings.errors import UsageError
from workings.tools.hosts import is_loopback
from workings.tools.redaction import without

PROVIDER_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
    "api.fireworks.ai": "FIREWORKS_API_KEY",
    "api.groq.com": "GROQ_API_KEY",
    "api.mistral.ai": "MISTRAL_API_KEY",
    "api.together.xyz": "TOGETHER_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
    "router.huggingface.co": "HF_TOKEN",
}


@dataclass(frozen=True, slots=True)
class Address:
    api: str
    """Where the OpenAI routes are: `http://host:8000/v1`."""
    query: str = field(repr=False)
    key: str | None = field(repr=False)
    key_source: str
    """The setting that gave the key, for messages."""

    @classmethod
    def parse(cls, base_url: str, api_key: str | None = None) -> "Address":
        url = _split(base_url.strip())
        path, whole_route = re.subn(r"(/chat)?/completions$", "", url.path.rstrip("/"))
        if not whole_route and not re.search(r"/v\d|/deployments/", path):
            path += "/v1"
        source, key = ("api_key", api_key) if api_key else _key_in_environment(url)
        if key and not re.fullmatch(r"[ -~]+", key := key.strip()):
            raise UsageError(f"The key in {source} is blank, or has a character that a header cannot carry.")
        return cls(f"{url.scheme}://{url.netloc}{path}", url.query, key, source)

    @property
    def loopback(self) -> bool:
        return is_loopback(urlsplit(self.api).hostname or "")

    def url(self, route: str) -> str:
        """A route such as `models` is under the API's prefix, and one such as `/tokenize` is beside it."""
        url = self.api.removesuffix("/v1") + route if route.startswith("/") else f"{self.api}/{route}"
        return f"{url}?{self.query}" if self.query else url

    def redact(self, text: str) -> str:
        return without((self.key or "", self.query), text, "***")


def _split(base_url: str) -> SplitResult:
    try:
        url = urlsplit(base_url)
        host = httpx.URL(base_url).host.encode("idna")
        valid = url.scheme in ("http", "https") and host and url.port != 0 and not re.search(r"\s", base_url)
    except (ValueError, httpx.InvalidURL):
        valid = False
    if not valid:
        shown = re.sub(r"[^/]*@|\?.*", "", base_url)
        raise UsageError(f"{shown!r} is not a server's address. Write it like http://localhost:8000/v1.")
    if url.username or url.password:
        raise UsageError("A password in a base URL would be saved with the run. Put the key in WORKINGS_API_KEY.")
    return url


def _key_in_environment(url: SplitResult) -> tuple[str, str | None]:
    """The most specific setting comes first, so that a policy and a judge on two hosts each get their own key."""
    names = [PROVIDER_KEYS[url.hostname]] if url.scheme == "https" and url.hostname in PROVIDER_KEYS else []
    if os.environ.get("OPENAI_BASE_URL", "").split("/")[:3] == [f"{url.scheme}:", "", url.netloc]:
        names.append("OPENAI_API_KEY")
    names.append("WORKINGS_API_KEY")
    if is_loopback(url.hostname or ""):
        names += ["VLLM_API_KEY", "LLAMA_API_KEY", "OPENAI_API_KEY"]
    found = next((name for name in names if os.environ.get(name)), None)
    return (found, os.environ[found]) if found else (" or ".join(dict.fromkeys(names)), None)
