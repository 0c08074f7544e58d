"""Where an option comes from if no flag gives it: `WORKINGS_NAME` in the environment, or the file `--config` names."""

import os
import tomllib
from pathlib import Path
from typing import Annotated

from cyclopts import App, ArgumentCollection, Parameter
from cyclopts.config import Dict

from workings.common.encoding import encode
from workings.common.loading import read_text
from workings.errors import UsageError

Config = Annotated[Path | None, Parameter(help="Read options from this TOML file. Its keys are the flags' names.")]


def from_environment_and_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """For an `App`'s `config`. A flag wins over the environment, and that over the file that `--config` names."""
    for argument in arguments:
        flag = next((name for name in argument.names if name.startswith("--")), "")
        variable = f"WORKINGS_{flag[2:].upper().replace('-', '_')}"
        if flag and not argument.children and (value := os.environ.get(variable)):
            Dict({flag[2:]: value}, source=variable, use_commands_as_keys=False)(app, commands, arguments)
    for token in arguments.match("--config")[0].tokens:
        try:
            table = tomllib.loads(read_text(token.value, "settings file"))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{token.value} is not valid TOML: {error}.") from error
        named = {"samples" if name == "n" else name.replace("_", "-"): value for name, value in table.items()}
        if isinstance(named.get("tools"), list):
            named["tools"] = ",".join(map(str, named["tools"]))
        for name in ("template-arguments", "extra-body"):
            if isinstance(named.get(name), dict):
                named[name] = encode(named[name]).decode()
        Dict(named, source=token.value, use_commands_as_keys=False)(app, commands, arguments)
