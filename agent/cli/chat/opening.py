"""What `chat` and `ask` share: their settings, and a chat opened from them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated

from cyclopts import Parameter
from cyclopts.help import DefaultFormatter, HelpPanel
from rich.console import Console, ConsoleOptions

from workings.cli.chat.keyboard import Approvals
from workings.cli.chat.session import Chat, History
from workings.cli.chat.state import ChatState
from workings.cli.chat.view import View
from workings.errors import UsageError
from workings.loop.compaction import Compaction
from workings.policies.servers.address import PROVIDERS
from workings.runs.runner import Runner
from workings.runs.settings.model import ModelSettings
from workings.runs.settings.rewards import RewardSettings
from workings.runs.settings.run import RunSettings
from workings.runs.settings.sources import Sources
from workings.runs.store.records import Manifest
from workings.sandboxes.host.image_sandbox import IMAGE_LIMITS
from workings.strategies.base import Strategy

_RUN_ONLY = {"--harness", "--user-model", "--user-base-url", "--user-persona"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ChatSettings(RunSettings):
    rewards: Annotated[RewardSettings, Parameter(parse=False)] = field(default_factory=RewardSettings)


class ChatHelp(DefaultFormatter):
    """Leaves out the flags that only a run can use. They still parse, so that a chat can say why it refuses them."""

    def __call__(self, console: Console, options: ConsoleOptions, panel: HelpPanel) -> None:
        panel.entries = [entry for entry in panel.entries if not _RUN_ONLY.intersection(entry.names)]
        super().__call__(console, options, panel)


@dataclass(slots=True)
class Opened:
    settings: RunSettings
    runner: Runner
    strategy: Strategy
    manifest: Manifest
    stack: AsyncExitStack

    async def chat(self, history: History, view: View) -> Chat:
        """A chat that stands at the end of a history. It closes with the rest."""
        agent = self.runner.agent
        (scenario := agent.scenario(history.seed)).share()
        self.stack.push_async_callback(scenario.aclose)
        seconds = self.settings.environment.command_seconds or IMAGE_LIMITS.seconds
        state = ChatState(await agent.open_state(scenario, history.seed), seconds)
        self.stack.push_async_callback(state.close)
        agent.approve = agent.approve or Approvals(view, state.live.tools)
        if history.context and not (agent.compaction and agent.compaction.context):
            agent.compaction = Compaction(history.context)
        history.context = agent.compaction.context if agent.compaction else None
        chat = Chat(agent, history, state, None, view.warn)
        await self.seat(chat)
        await chat.restore()
        return chat

    async def seat(self, chat: Chat) -> None:
        """Let this model answer in a chat."""
        chat.agent = agent = self.runner.agent
        chat.context = await (agent.compaction or Compaction()).limit(agent.policy, agent.sampling)
        chat.sees_pictures = not self.manifest.policy.token_exact

    async def with_model(self, name: str, url: str | None = None) -> "Opened":
        """The same tools with another model, which is on the same server unless its name or `url` says otherwise."""
        if self.settings.agent.agent:
            raise UsageError("--agent brings its own model, so it cannot be changed here.")
        model = self.settings.model
        hosted = ":" in name and name.partition(":")[0] in PROVIDERS and self.manifest.policy.engine != "ollama"
        if url or hosted or not model.base_url:  # One server's headers and fields are not for another.
            model = ModelSettings(base_url=(url,) if url else (), retries=model.retries)
        settings = replace(self.settings, model=replace(model, model=name, tokenizer=None, tool_format=None))
        policy = settings.model.policy()
        self.stack.push_async_callback(policy.aclose)
        strategy = settings.strategy.build(policy)
        self.stack.push_async_callback(strategy.aclose)
        runner = replace(self.runner.using(policy), strategy=strategy, settings=settings.as_json())
        return Opened(settings, runner, strategy, await runner.describe(), self.stack)


@asynccontextmanager
async def opened(settings: RunSettings, view: View) -> AsyncIterator[Opened]:
    """Load the model and start the tools, so that a bad set-up fails before anything is typed."""
    if settings.agent.harness:
        raise UsageError("--harness is for `workings run` and `workings train grpo`. It does not work in a chat.")
    own = settings.agent
    if not (own.tools is not None or own.agent or settings.environment.env or settings.sources == Sources()):
        settings = replace(settings, agent=replace(own, tools="python,calculator"))  # In a run, sources replace these.
    async with AsyncExitStack() as stack:
        runner = settings.build()
        stack.push_async_callback(runner.aclose)
        if not isinstance(runner.strategy, Strategy):
            raise UsageError(
                "--scorer verifier needs an answer key, and a question of your own has none. Choose another scorer, "
                "such as judge."
            )
        if runner.agent.user:
            raise UsageError("In a chat you are the user, so leave out the simulated user and its --user flags.")
        with view.working("Starting"):
            manifest = await runner.describe()
        yield Opened(settings, runner, runner.strategy, manifest, stack)
