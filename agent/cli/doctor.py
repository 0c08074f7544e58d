"""`workings doctor`: what works on this machine, and how to mend what does not."""

import asyncio
import importlib.util
import os
import shutil
import sys
import tempfile
from contextlib import aclosing
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.console import Console
from rich.table import Column, Table

from workings.cli.terminal import plain, print_json
from workings.errors import WorkingsError, missing_extra
from workings.policies.base import Request, Sampling
from workings.policies.connect import EngineName, connect
from workings.sandboxes import SandboxError, SetupError, open_sandbox
from workings.sandboxes.errors import Unavailable
from workings.trace import Step

Status = Literal["ok", "absent", "failed"]
"""Absent is something that Workings can do without."""

EXTRAS = {
    "local": ("Running a model in this process", ("torch", "psutil")),
    "dense": ("Dense retrieval", ("sentence_transformers",)),
    "train": ("Training", ("torch", "peft", "trl")),
    "ray": ("Running on a cluster", ("ray",)),
    "vllm": ("Starting vLLM", ("vllm",)),
}
_COLOURS = {"ok": "green", "absent": "yellow", "failed": "red"}
_SERVER_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    found: str
    remedy: str = ""


def doctor(
    *,
    base_url: Annotated[str | None, Parameter(env_var="WORKINGS_BASE_URL")] = None,
    model: Annotated[str | None, Parameter(env_var="WORKINGS_MODEL")] = None,
    engine: Annotated[EngineName | None, Parameter(env_var="WORKINGS_ENGINE")] = None,
    tokenizer: Annotated[str | None, Parameter(env_var="WORKINGS_TOKENIZER")] = None,
    sandbox_image: Annotated[str | None, Parameter(env_var="WORKINGS_SANDBOX_IMAGE")] = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
) -> None:
    """Check that this machine is set up, and say how to fix what is not.

    This checks both sandboxes, the GPU, the optional packages and, if you give one, a model server. For example:

        workings doctor --base-url http://localhost:8000

    The exit status is 1 if a check failed. Something optional that is missing, such as a GPU, does not count.

    Args:
        base_url: A model server to test. Without this, no server is contacted.
        model: The server's name for the model.
        engine: What kind of server it is, if that is not detected correctly.
        tokenizer: The model's tokenizer, as a Hugging Face name or a folder, if it is not found automatically.
        sandbox_image: A Docker image to test, instead of the default one.
        as_json: Print the checks as a JSON list.
    """

    async def examine() -> list[Check]:
        docker, local, gpu, server = await asyncio.gather(
            check_docker(sandbox_image),
            check_local(),
            asyncio.to_thread(check_gpu),
            check_server(base_url, model, engine, tokenizer),
        )
        return [docker, local, check_choice(docker, local), gpu, *map(check_extra, EXTRAS), server]

    with Console(stderr=True).status("Checking. The first time, this builds the sandbox's image."):
        checks = asyncio.run(examine())
    if as_json:
        print_json([asdict(check) for check in checks], indent=2)
    else:
        Console().print(_table(checks))
    if any(check.status == "failed" for check in checks):
        sys.exit(1)


async def check_docker(image: str | None) -> Check:
    try:
        return await _confined("Docker", "An engine answers.", "docker", image)
    except Unavailable as error:
        found, _, remedy = str(error).partition(". ")
        return Check("Docker", "absent", f"{found}.", remedy)
    except SandboxError as error:
        return Check("Docker", "failed", str(error), "Name another image with --sandbox-image, or use --sandbox local.")


async def check_local() -> Check:
    name = "Local confinement"
    try:
        return await _confined(name, "Landlock and seccomp.", "local", None)
    except SandboxError as error:
        status: Status = "absent" if isinstance(error, SetupError) else "failed"
        return Check(name, status, str(error), "Use Linux 6.2 or later with Landlock turned on, or use Docker.")


async def _confined(name: str, what: str, kind: str, image: str | None) -> Check:
    """Run code that should work, and code that should be refused. Nothing is reached but a file made for this."""
    with tempfile.NamedTemporaryFile(prefix="workings-doctor-") as outside:
        forbidden = {
            "make a socket": "import socket; socket.socket()",
            "read a host file": f"open({os.fsencode(outside.name)!r})",  # As bytes, a path in /tmp is not redirected.
        }
        async with open_sandbox(kind, image=image, preload=()) as sandbox, await sandbox.interpreter() as interpreter:
            await interpreter.run("x = 6 * 7")
            async with await interpreter.fork() as fork:
                result = await fork.run("x")
            allowed = [deed for deed, code in forbidden.items() if (await interpreter.run(code)).error is None]
    if result.text != "42":
        raise SandboxError(f"A test cell gave {result.text!r}.")
    if allowed:
        return Check(name, "failed", f"Code could {' and '.join(allowed)}.", f"Do not use --sandbox {kind} here.")
    return Check(name, "ok", f"{what} Code runs and forks, and is refused sockets and host files.")


def check_choice(docker: Check, local: Check) -> Check:
    """What `--sandbox auto` comes to."""
    kind, chosen = ("local", local) if docker.status == "absent" else ("docker", docker)
    if chosen.status == "ok":
        return Check("Sandbox", "ok", f"The python tool uses {kind}.")
    return Check("Sandbox", "failed", "The python tool cannot run code.", "Fix either of the two sandboxes above.")


def check_gpu() -> Check:
    driver = shutil.which("nvidia-smi") is not None
    if importlib.util.find_spec("torch") is None:
        found = "There is an NVIDIA driver, and no torch." if driver else "There is no NVIDIA driver."
        return Check("GPU", "absent", found, "Install the 'local' extra, or use a server with --base-url.")
    try:
        import torch

        cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except Exception as error:
        return Check("GPU", "failed", f"torch does not work: {error}", "Run: pip install --force-reinstall torch")
    if cards:
        return Check("GPU", "ok", ", ".join(f"{card.name} ({card.total_memory / 2**30:.0f} GiB)" for card in cards))
    if driver:
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        remedy = "Install a torch for the CUDA version that nvidia-smi shows, and check CUDA_VISIBLE_DEVICES."
        return Check("GPU", "absent", f"There is an NVIDIA driver, but torch sees no GPU. It {build}.", remedy)
    return Check("GPU", "absent", "None, so an embedded model runs on the CPU.", "Use a small model, or --base-url.")


def check_extra(extra: str) -> Check:
    feature, modules = EXTRAS[extra]
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        return Check(f"Extra: {extra}", "absent", f"No {', '.join(missing)}.", str(missing_extra(feature, extra)))
    return Check(f"Extra: {extra}", "ok", f"{feature}.")


async def check_server(url: str | None, model: str | None, engine: str | None, tokenizer: str | None) -> Check:
    """A listing of models proves little, so one token is sampled."""
    if url is None:
        return Check("Server", "absent", "None was given.", "To try one, add --base-url.")
    sampling = Sampling(max_tokens=1)
    try:
        policy = connect(model, base_url=url, engine=engine, tokenizer=tokenizer, retries=1)
        async with aclosing(policy), asyncio.timeout(_SERVER_SECONDS):
            info = await policy.describe(sampling)
            await policy.sample(Request(Step.root([{"role": "user", "content": "Hello."}]), sampling, 0))
    except (WorkingsError, TimeoutError) as error:
        remedy = "Check --base-url and --model, and the key in WORKINGS_API_KEY."
        return Check("Server", "failed", str(error) or f"It gave no token in {_SERVER_SECONDS} s.", remedy)
    context = f", with a context of {info.context:,}" if info.context else ""
    exact = (
        "Tokens are exact." if info.token_exact else "Tokens are not exact, so its runs cannot be exported for GRPO."
    )
    return Check("Server", "ok", f"{info.model} ({info.engine}) answers{context}. {exact}")


def _table(checks: list[Check]) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for check in checks:
        text = plain(check.found) + plain(f"\n{check.remedy}" if check.remedy else "", "cyan")
        table.add_row(plain(check.status, _COLOURS[check.status]), plain(check.name, "bold"), text)
    return table
