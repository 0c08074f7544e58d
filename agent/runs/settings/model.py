"""The settings of the model."""

import shlex
from dataclasses import dataclass, replace
from typing import Annotated, Self

from cyclopts import Parameter

from workings.common.flags import flags, group
from workings.errors import UsageError
from workings.policies.base import Policy, ThinkingLevel
from workings.policies.connect import EngineName, connect
from workings.policies.options import is_secret, json_object

_ADVANCED = group("Advanced model options")


@flags("Model")
@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: str | None = None
    """A hosted model such as `openai:gpt-5.5`, a server's name for its model, or a Hugging Face name or folder to run
    on this machine. The default is the server's only model, or else HuggingFaceTB/SmolLM2-1.7B-Instruct."""
    base_url: tuple[str, ...] = ()
    """The address of a model server. Put its API key, if it needs one, in WORKINGS_API_KEY. Repeat the flag to use
    several replicas."""
    tool_format: Annotated[str | None, _ADVANCED] = None
    """The syntax in which the model writes tool calls, such as `hermes`. By default, it is found from the model's chat
    template."""
    thinking: ThinkingLevel | None = None
    """How much the model thinks before it answers. This is refused if the model or server has no such setting."""
    template_arguments: Annotated[str | None, _ADVANCED] = None
    """Arguments for the chat template, as a JSON object."""
    extra_body: Annotated[str | None, _ADVANCED] = None
    """Extra fields for each request to the server, as a JSON object."""
    header: Annotated[tuple[str, ...], _ADVANCED] = ()
    """An extra header for each request, as 'Name: value'. `${NAME}` in the value is replaced by that environment
    variable. Repeat the flag for more."""
    engine: Annotated[EngineName | None, _ADVANCED] = None
    """What kind of server it is, if that is not detected correctly. With no `--base-url`, `vllm` starts a server."""
    engine_args: Annotated[str, Parameter(allow_leading_hyphen=True, show_default=False), _ADVANCED] = ""
    """Extra flags for the server that `--engine vllm` starts, in one quoted string."""
    tokenizer: Annotated[str | None, _ADVANCED] = None
    """The model's tokenizer, as a Hugging Face name or a folder, if it is not found automatically."""
    device: Annotated[str | None, _ADVANCED] = None
    """The device for a model that runs in this process, such as `cuda:1`. By default, CUDA if there is a GPU."""
    dtype: Annotated[str | None, _ADVANCED] = None
    """The precision of a model that runs in this process or that `--engine vllm` starts, such as `bfloat16`."""
    request_timeout: Annotated[float | None, _ADVANCED] = None
    """Retry a request after this many seconds with no response. By default, this adapts to the server's speed."""
    retries: Annotated[int, _ADVANCED] = 6
    """How many times to retry a request that fails."""

    def policy(self) -> Policy:
        return connect(
            self.model,
            base_url=self.base_url,
            tool_format=self.tool_format,
            engine=self.engine,
            engine_args=self._engine_words(),
            tokenizer=self.tokenizer,
            device=self.device,
            dtype=self.dtype,
            timeout=self.request_timeout,
            retries=self.retries,
            thinking=self.thinking,
            template_arguments=json_object(self.template_arguments, "--template-arguments"),
            extra_body=json_object(self.extra_body, "--extra-body"),
            headers=dict(map(_header, self.header)),
        )

    def without_keys(self) -> Self:
        words, kept = iter(self._engine_words()), []
        for word in words:
            if word.partition("=")[0].replace("_", "-") not in ("--api-key", "--hf-token"):
                kept.append(word)
            elif "=" not in word:
                next(words, None)
        headers = tuple(line for line in self.header if not is_secret(*_header(line)))
        return replace(self, engine_args=shlex.join(kept), header=headers)

    def _engine_words(self) -> list[str]:
        try:
            return shlex.split(self.engine_args)
        except ValueError as error:
            raise UsageError(f"Cannot split --engine-args into words: {error}.") from error


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise UsageError("Write a --header as 'Name: value'.")
    return name.strip(), value.strip()
