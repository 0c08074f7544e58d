"""What all methods share: the model, the trainer's configuration, resuming, and saving a model that just loads."""

import ctypes
import dataclasses
import gc
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from workings.errors import UsageError
from workings.policies.embedded.loading import load_model, quiet
from workings.policies.tokenizer import load_tokenizer
from workings.training.folder import Folder
from workings.training.libraries import accelerate, peft, torch, transformers
from workings.training.settings import Kind, Training

Log = list[dict[str, Any]]
Beside = Callable[[dict[str, Any] | None], AbstractContextManager[object]]
"""Opens what else a job keeps in its folder. It is given the settings of the job that is resumed, if one is."""

_LEARNING_RATES = {
    "sft": (2e-4, 1e-5),
    "dpo": (2e-5, 1e-6),
    "grpo": (2e-5, 1e-6),
    "pg": (2e-5, 1e-6),
    "orm": (1e-4, 1e-5),
    "prm": (1e-4, 1e-5),
}
"""For LoRA, and for all the weights."""
_HEADS = {
    "orm": ("AutoModelForSequenceClassification", 1, "SEQ_CLS"),
    "prm": ("AutoModelForTokenClassification", 2, "TOKEN_CLS"),
}
_FREE_TO_CHANGE = ("out", "device", "save_every", "micro_batch_size", "pass_tokens", "track")
_SHOWN = ("loss", "reward", "accuracy", "rewards/accuracies", "kl", "eval_reward", "eval_accuracy")


class Job:
    def __init__(self, kind: Kind, training: Training) -> None:
        self.kind, self.training = kind, training
        self.folder = Folder(Path(training.out))
        if training.device == "cuda" and not torch.cuda.is_available():
            raise UsageError("--device cuda was given, and torch finds no CUDA device.")
        if Path(training.model, "adapter_config.json").is_file():
            raise UsageError(f"{training.model} is an adapter. Start from a whole model, as workings train writes.")
        self.cuda = training.device != "cpu" and torch.cuda.is_available()
        self.half = training.dtype == "bfloat16" if training.dtype else self.cuda and torch.cuda.is_bf16_supported()
        self.batch_size = self.update_size = training.batch_size or (32 if kind == "grpo" else 8)
        if training.track and not find_spec(training.track):
            raise UsageError(f"--track {training.track} needs its package. Install it: pip install {training.track}")

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = load_tokenizer(self.training.model)
        if self.kind != "prm" and not tokenizer.chat_template:
            raise UsageError(f"{self.training.model} has no chat template. Use the model's instruct or chat variant.")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    @cached_property
    def max_length(self) -> int:
        with self._loading():
            config = transformers.AutoConfig.from_pretrained(self.training.model, trust_remote_code=False)
        context = getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize
        return min(context, self.training.max_length or context)

    def model(self) -> Any:
        """With a fresh head for a reward model, and with an adapter unless all the weights are trained."""
        training = self.training
        transformers.set_seed(training.seed)
        # An update is too small to move a 16-bit weight, so only frozen ones are kept that way.
        dtype = "bfloat16" if self.half and not training.full else "float32"
        if self.kind in _HEADS:
            name, labels, task = _HEADS[self.kind]
            with self._loading():
                model = getattr(transformers, name).from_pretrained(
                    training.model, num_labels=labels, dtype=dtype, trust_remote_code=False
                )
        else:
            model, task = load_model(training.model, "cpu", dtype), "CAUSAL_LM"
        if training.full:
            return model
        rank = training.lora_rank
        heads = ["score", "classifier"] if self.kind in _HEADS else None  # A new head is trained whole.
        adapter = peft.LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=heads, task_type=task
        )
        model = peft.get_peft_model(model, adapter)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()
        return model

    def configuration(self, kind: Any, **own: Any) -> Any:
        """The trainer's arguments, of class `kind`: ours, then the method's `own`, then the user's."""
        training, processes = self.training, int(os.environ.get("WORLD_SIZE", 1))  # As `accelerate launch` sets it.
        if self.batch_size % processes:
            raise UsageError(f"{processes} processes cannot share a batch of {self.batch_size} equally.")
        fields = {
            "output_dir": str(self.folder.checkpoints),
            "learning_rate": training.learning_rate or _LEARNING_RATES[self.kind][training.full],
            "num_train_epochs": training.epochs,
            "max_steps": training.steps or -1,
            "per_device_train_batch_size": self.batch_size // processes,
            "gradient_accumulation_steps": 1,
            "use_cpu": not self.cuda,
            "bf16": self.half,
            "activation_checkpointing": self.cuda,
            "dataloader_pin_memory": self.cuda,
            "ddp_find_unused_parameters": False,
            "seed": training.seed,
            "save_steps": training.save_every,
            "save_total_limit": 2,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "disable_tqdm": True,
            "report_to": training.track or "none",
        }
        try:
            arguments = kind(**fields | own | msgspec.json.decode(training.trainer))
        except (TypeError, ValueError) as error:
            raise UsageError(f"The trainer refuses its settings, or --trainer is not a JSON object: {error}") from error
        # With several GPUs in sight it would use DataParallel, which TRL refuses.
        arguments._n_gpu = min(1, arguments.n_gpu)
        self.update_size = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
        return arguments

    def run(self, make_trainer: Callable[..., Any], beside: Beside = nullcontext, **identity: Any) -> Log:
        """Train, resume, or find it done, and give the log. `identity` is what else a resumed job may not change."""
        settings = {
            name: value for name, value in dataclasses.asdict(self.training).items() if name not in _FREE_TO_CHANGE
        }
        main = accelerate.PartialState().is_main_process  # Of several processes, it alone writes to the folder.
        with ExitStack() as held:
            before = None
            if main:
                before = held.enter_context(self.folder.claim({"method": self.kind, **settings, **identity}))
                held.enter_context(beside(before and before["job"]))
            finished: Log | None = accelerate.utils.broadcast_object_list([before and before["log"]])[0]
            if finished is not None:
                return finished
            trainer = make_trainer(pass_tokens=self.training.pass_tokens, pass_examples=self.training.micro_batch_size)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.add_callback(_ProgressLines)
            trainer.train(resume_from_checkpoint=self.folder.last_checkpoint())
            log: Log = trainer.state.log_history
            trainer.accelerator.wait_for_everyone()
            if main:
                with self.folder.finishing(log) as draft, quiet():
                    self._save(trainer.model, draft)
            return log

    def _save(self, model: Any, folder: Path) -> None:
        """An adapter is merged, so that any engine loads the folder, and also kept as it is."""
        if not self.training.full:
            model.save_pretrained(folder / "adapter", selected_adapters=["default"], save_embedding_layers=False)
            self.tokenizer.save_pretrained(folder / "adapter")
            # Merged into 16 bits, much of a small update would be rounded away.
            model = model.to("cpu").float().merge_and_unload()
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise UsageError("Training diverged: some weights are not finite. Try a lower --learning-rate.")
        model.config.use_cache = True  # The trainer turns it off.
        model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot load {self.training.model} for {self.kind}: {reason}") from error


@contextmanager
def freeing() -> Iterator[None]:
    """Decorates a training function. A trainer refers to itself, and would hold its model while the next one loads."""
    yield
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # It would keep gigabytes of freed tensors, which no other thread can reuse.
        ctypes.CDLL(None).malloc_trim(0)


class _ProgressLines(transformers.TrainerCallback):  # type: ignore[misc]
    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        shown = ", ".join(f"{name} {logs[name]:.4g}" for name in _SHOWN if logs.get(name) is not None)
        if shown and state.is_world_process_zero:
            print(f"Update {state.global_step} of {state.max_steps}: {shown}", file=sys.stderr, flush=True)
