"""What a training job is told, and what it gives back. This module imports nothing heavy."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from workings.errors import UsageError
from workings.policies.base import ThinkingLevel

Kind = Literal["sft", "dpo", "grpo", "pg", "orm", "prm"]


@dataclass(frozen=True, kw_only=True)
class Training:
    model: str
    """The model to start from: a Hugging Face name or a folder."""
    out: Path
    """The folder for the trained model, which then works as --model or --scorer."""
    full: bool = False
    """Train all the weights, and not a LoRA adapter."""
    lora_rank: int = 16
    """The rank of the LoRA adapter. A higher one can learn more, and takes more memory."""
    learning_rate: float | None = None
    """By default it follows from the method, and from --full."""
    epochs: float = 1.0
    """How many times to go through the data."""
    steps: int | None = None
    """Updates to make, in place of --epochs."""
    batch_size: int | None = None
    """Examples in one update (8), or for grpo rollouts (32)."""
    micro_batch_size: int | None = None
    """The most examples in one forward pass. By default, as many as --pass-tokens allows."""
    pass_tokens: int | None = None
    """Lower it if memory runs out. A forward pass holds its longest example and at most this many more tokens."""
    max_length: int | None = None
    """Longer sequences are left out and counted, never cut. By default the model's context."""
    tool_format: str | None = None
    """How the model writes calls. By default it follows from its chat template."""
    thinking: ThinkingLevel | None = None
    """How much the model thinks. By default as in the run that it learns from, if that was sampled from this model."""
    device: Literal["cpu", "cuda"] | None = None
    """By default cuda if there is one."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """The arithmetic. By default float32 on a CPU, and bfloat16 on a GPU. What is trained stays in float32."""
    seed: int = 0
    """Fixes the order of the data, the adapter's first weights and the sampling."""
    save_every: int = 25
    """Updates between the checkpoints that a stopped job resumes from."""
    track: Literal["tensorboard", "wandb"] | None = None
    """Send each update's figures to TensorBoard's files in --out, or to Weights & Biases."""
    trainer: str = "{}"
    """More fields for the trainer's own configuration, as JSON, such as '{"weight_decay": 0.1}'."""

    def __post_init__(self) -> None:
        counts = ("lora_rank", "steps", "batch_size", "micro_batch_size", "pass_tokens", "max_length", "save_every")
        _require_positive(self, *counts, "epochs", "learning_rate")


@dataclass(frozen=True, kw_only=True)
class Online:
    samples: int = 8
    """Rollouts of each task, which are compared with each other."""
    kl: float = 0.02
    """The weight of the KL penalty that anchors the policy to the starting model. 0 is off."""
    scorer_weight: float = 0.5
    """The reward gains this much times the scorer's value for the rollout's weakest step."""
    advantages: Literal["outcome", "environment"] = "outcome"
    """With environment, a step is credited only with the rewards from that step on."""
    replace_flat: int = 0
    """How many times a group whose rewards are all equal may be replaced by a group of another task."""
    rewrite_history: bool = False
    """Let the chat template rewrite earlier turns, as it does when the model is served, such as to drop thinking."""
    vllm_url: str | None = None
    """A vLLM server that TRL sends the weights to. Without it, the model samples in this process."""
    eval_every: int = 10
    """Updates between scorings of the held-out tasks. They are also scored first and last."""

    def __post_init__(self) -> None:
        _require_positive(self, "scorer_weight", "eval_every")
        if self.replace_flat < 0:
            raise UsageError(f"--replace-flat must be 0 or more, not {self.replace_flat}.")
        if self.samples < 2 or not 0 <= self.kl < math.inf:
            raise UsageError("GRPO needs 2 or more samples of a task, and a KL weight of 0 or more.")


@dataclass(frozen=True, slots=True)
class Trained:
    folder: Path
    examples: int
    """The different sequences, pairs or tasks that the updates learned from."""
    available: int
    """How many there were to learn from."""
    left_out: dict[str, int]
    log: list[dict[str, Any]]
    """The trainer's figures, by update."""


def _require_positive(settings: object, *names: str) -> None:
    for name in names:
        if (value := getattr(settings, name)) is not None and not 0 < value < math.inf:
            raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
