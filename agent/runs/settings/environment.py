"""The settings of the environment and of the simulated user."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from cyclopts import Parameter

from workings.common.flags import Switch, flags
from workings.common.loading import load
from workings.environments.adapters.names import ADAPTERS, adapter_named
from workings.environments.base import Environment
from workings.environments.objects import as_environment
from workings.environments.user import SimulatedUser
from workings.environments.workspace.environment import Workspace
from workings.environments.workspace.files import FILE_COLUMNS, pinned
from workings.errors import UsageError
from workings.runs.settings.agent import AgentSettings
from workings.sandboxes.limits import Limits
from workings.tools.interpreter import sandbox_errors
from workings.tools.toolbox import Toolbox

_ENV_HELP = (
    "The environment, as `file.py:Class`. Its public methods are the tools, and its `get_reward` gives the reward. "
    f"This can also be `workspace`, `{'`, `'.join(ADAPTERS)}`, or the address of an OpenEnv server."
)


@flags("Environment")
@dataclass(frozen=True, kw_only=True)
class EnvironmentSettings:
    env: Annotated[str | None, Parameter(help=_ENV_HELP)] = None
    env_sandbox: Switch = False
    """Run that class in the sandbox. Use this if it keeps state in module globals, or evaluates the model's text."""
    env_columns: str | None = None
    """Values for the environment's `reset`, as a JSON object. Use this in a chat, or if the tasks lack those
    columns."""
    command_seconds: float | None = None
    """The time limit for one call of the `bash` tool. The default is 120."""
    allow_network: Switch = False
    """Let the commands of a Harbor task reach the network. This needs Docker."""
    user_model: str | None = None
    """A second model that plays the user, as described in each task's `persona` column."""
    user_base_url: str | None = None
    """The server of the model that plays the user."""
    user_persona: str | None = None
    """Who the user is and what they want, for tasks that have no `persona` column."""

    def environment(self, agent: AgentSettings) -> Environment | None:
        if self.env is None:
            if self.env_sandbox:
                raise UsageError("--env-sandbox needs --env.")
            return None
        if self.env == Workspace.name:
            return self.workspace(agent, None)
        if adapter := adapter_named(self.env, agent.sandbox):
            if self.env_sandbox:
                raise UsageError(f"--env-sandbox is for a class of your own, and {self.env} does not need it.")
            return as_environment(adapter)
        if not self.env_sandbox:
            return as_environment(load(self.env))
        from workings.environments.sandboxing import sandboxed

        return sandboxed(load(self.env), agent.sandbox, image=agent.sandbox_image, packages=agent.sandbox_package)

    def workspace(self, agent: AgentSettings, beside: Toolbox | None) -> Workspace:
        with sandbox_errors():
            limits = Limits(seconds=agent.cell_seconds)
        return Workspace(
            agent.sandbox,
            network=self.allow_network,
            command_seconds=self.command_seconds,
            beside=beside,
            image=agent.sandbox_image,
            packages=agent.sandbox_package,
            limits=limits,
        )

    def columns(self) -> dict[str, Any]:
        try:
            given = msgspec.json.decode(self.env_columns or "{}", type=dict[str, Any])
        except (ValueError, RecursionError) as error:
            raise UsageError(f"--env-columns must be a JSON object, such as '{{\"level\": 2}}': {error}.") from error
        of_files = given.keys() & FILE_COLUMNS if self.env == Workspace.name else ()
        return given | {column: pinned(given[column], Path(), column) for column in of_files}

    def without_user(self) -> Self:
        """For a job that only replays: what the simulated user said is recorded."""
        return replace(self, user_model=None, user_base_url=None, user_persona=None)

    def user(self) -> SimulatedUser | None:
        if self.user_model or self.user_base_url:
            return SimulatedUser(self.user_model, self.user_persona, base_url=self.user_base_url)
        if self.user_persona:
            raise UsageError("--user-persona needs --user-model or --user-base-url.")
        return None
