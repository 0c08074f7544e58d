"""`workings apis`: see a catalog as an agent would, and try its calls."""

import sys
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import App, Parameter

from workings.apis import Api, Catalog
from workings.cli.terminal import printable
from workings.common.blocking import run_command
from workings.errors import UsageError
from workings.runs.settings.sources import ApiCallSettings
from workings.tools.base import Arguments, Observation

apis = App(
    name="apis",
    help="""Explore a catalog of web APIs, and try its calls.

    A catalog is an OpenAPI, Swagger or ToolBench file, or a folder of them. These commands show it as an agent with
    `--apis` would see it. For example:

        workings apis search openapi.json "how windy is it?"
    """,
)


@apis.command(name="list")
def list_apis(catalog: Path) -> None:
    """List each API's name, method and description.

    For example:

        workings apis list openapi.json

    Args:
        catalog: A file or folder of OpenAPI, Swagger or ToolBench descriptions.
    """
    print("\n".join(map(_line, Catalog.load(catalog))))


@apis.command
def search(
    catalog: Path, query: str, *, k: Annotated[int, Parameter(alias="-k")] = 5, dense: bool | None = None
) -> None:
    """Find the APIs that best fit a request.

    For example:

        workings apis search openapi.json "how windy is it?"

    Args:
        catalog: A file or folder of OpenAPI, Swagger or ToolBench descriptions.
        query: What you need, in plain words.
        k: How many APIs to print.
        dense: Whether to use embeddings. By default, they are used if the `dense` extra is installed.
    """
    for hit in Catalog.load(catalog, dense=dense).search(query, k):
        print(f"{hit.score:.2f}\t{_line(hit.api)}")


@apis.command
def show(catalog: Path, name: str, *, api_base_url: str | None = None) -> None:
    """Show an API's address, its parameters, and the environment variables for its keys.

    The output is JSON. For example:

        workings apis show openapi.json findSailings

    Args:
        catalog: A file or folder of OpenAPI, Swagger or ToolBench descriptions.
        name: The API's name, as `workings apis list` prints it.
        api_base_url: The server that you will call instead of the catalog's. The variables are named after its host.
    """
    from workings.apis.keys import key_variables
    from workings.apis.replies import dump

    api = Catalog.load(catalog).api(name)
    server = api_base_url or api.server
    shown = {
        "name": api.name,
        "tool_name": api.tool_name,
        "api_name": api.api_name,
        "description": api.description,
        "method": api.method,
        "url": None if api.path is None else api.server + api.path,
        "keys": key_variables(api, server) if "://" in server else ["give --api-base-url"] * bool(api.credentials),
        "parameters": api.spec().parameters,
    }
    print(printable(msgspec.json.format(dump(shown))))


@apis.command
def call(
    catalog: Path, name: str, *arguments: str, allow_side_effects: bool = False, calling: ApiCallSettings | None = None
) -> None:
    """Call an API, and print what a model would read.

    The exit status is 1 if the API rejects the call. For example:

        workings apis call openapi.json findSailings from=ALD to=DUN

    Args:
        catalog: A file or folder of OpenAPI, Swagger or ToolBench descriptions.
        name: The API's name, as `workings apis list` prints it.
        arguments: Pairs such as `city=Oslo`, or one JSON object. Repeat a name to give a list.
        allow_side_effects: Allow a method other than GET or HEAD.
    """
    api = Catalog.load(catalog).api(name)
    if not api.read_only and not allow_side_effects:
        raise UsageError(f"{api.name} is a {api.method}, and may change something. Pass --allow-side-effects.")

    async def run() -> Observation:
        async with aclosing((calling or ApiCallSettings()).caller()) as caller:
            return await caller.call(api, _parse(arguments))

    observation = run_command(run())
    print(printable(observation.content))
    if observation.error:
        sys.exit(1)


def _line(api: Api) -> str:
    about = " ".join(f"{api.tool_name}: {api.description or api.api_name}".split())
    return printable(f"{api.name}\t{api.method}\t{about[:120]}")


def _parse(arguments: tuple[str, ...]) -> Arguments:
    if len(arguments) == 1 and arguments[0].lstrip().startswith("{"):
        try:
            return dict(msgspec.json.decode(arguments[0]))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"The arguments are not valid JSON: {error}") from None
    if wrong := [each for each in arguments if "=" not in each]:
        raise UsageError(f"Write each argument as NAME=VALUE, not {wrong[0]!r}.")
    given: dict[str, list[str]] = {}
    for name, _, value in (each.partition("=") for each in arguments):
        given.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in given.items()}
