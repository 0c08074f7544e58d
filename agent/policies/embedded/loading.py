"""From settings to a model that is ready to sample. Code that comes with a checkpoint is never run."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from workings.errors import UsageError, WorkingsError, missing_extra
from workings.policies.embedded.attention import Unsupported
from workings.policies.embedded.batcher import Batcher
from workings.policies.embedded.engine import Settings
from workings.policies.embedded.linear import accelerate
from workings.policies.embedded.plain import PlainRunner
from workings.policies.embedded.pooled import Forward, PooledRunner
from workings.policies.embedded.sequence import Runner

logger = logging.getLogger(__name__)

_CPU_CACHE_GIB = 4
_UNSTATED_CONTEXT = 32768


def load(settings: Settings) -> Batcher:
    with _quiet():
        model, tokenizer = (_twin(settings.model), settings.tokenizer) if settings.live else _read(settings)
        with torch.inference_mode():
            runner = _runner(model.eval(), settings)
    decode = partial(tokenizer.decode, skip_special_tokens=False, clean_up_tokenization_spaces=False)
    return Batcher(runner, decode, model.get_input_embeddings().num_embeddings, settings.max_batch)


def _runner(model: Any, settings: Settings) -> Runner:
    context = _context(model.config.get_text_config())
    for forward in _forwards(model.device):
        try:
            runner = PooledRunner(model, forward, context, _cache_bytes(model.device, settings))
        except Unsupported as error:
            logger.info("%s cannot run %s: %s", forward.__name__, settings.name, reason := str(error))
        else:
            if model.device.type == "cpu":
                accelerate(model, frozen=not settings.live)
            return runner
    logger.warning("%s runs one request at a time (%s). A server will be much faster.", settings.name, reason)
    return PlainRunner(model, context)


def _forwards(device: torch.device) -> list[type[Forward]]:
    """Fastest first. Triton comes with torch's CUDA builds for Linux, and works only where it finds a C compiler."""
    if device.type != "cuda" or not find_spec("triton"):
        return [Forward]
    from workings.policies.embedded.cuda import CudaForward

    return [CudaForward, Forward]


def _context(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # Past this, one long sequence would change the positions of all tokens.
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None) or _UNSTATED_CONTEXT


def _cache_bytes(device: torch.device, settings: Settings) -> int:
    if settings.cache_gib is None and device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return free // (5 if settings.live else 2)  # A trainer needs most of what is left.
    return int((settings.cache_gib or _CPU_CACHE_GIB) * 2**30)


def _read(settings: Settings) -> tuple[Any, Any]:
    device = _device(settings.device)
    dtype = getattr(torch, settings.dtype or ("bfloat16" if device.type == "cuda" else "float32"))
    try:
        model, source = _weights(settings.model, dtype)
        tokenizer = settings.tokenizer or AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        return model.to(device), tokenizer
    except WorkingsError:
        raise
    except Exception as error:  # Bad checkpoints raise a dozen unrelated types.
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"Cannot load the model '{settings.model}': {reason}") from error


def _weights(name: str, dtype: torch.dtype) -> tuple[Any, str]:
    """The model, with its adapter merged in if it is one, and where its tokenizer is."""
    if not Path(name, "adapter_config.json").is_file():
        model, report = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random.
            raise UsageError(f"'{name}' is not a whole causal language model: it has no weights for {missing[0]}.")
        return model, name
    try:
        from peft import PeftConfig, PeftModel
    except ImportError as error:
        raise missing_extra("Loading a LoRA adapter", "train") from error
    # Merging in 16 bits would round much of a small update away before it is added.
    base, source = _weights(PeftConfig.from_pretrained(name).base_model_name_or_path, torch.float32)
    model = PeftModel.from_pretrained(base, name, torch_device="cpu").merge_and_unload()
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    return model, name if Path(name, "tokenizer_config.json").is_file() else source


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"Cannot use the device '{name}': {str(error).splitlines()[0]}") from error


def _twin(model: Any) -> Any:
    """A copy that shares the model's weights and nothing else, so that its mode and attention are ours to set."""
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise UsageError("The embedded engine cannot run prompt-tuning adapters. Use LoRA.")
        model = model.get_base_model()  # PEFT puts its layers inside this one.
    twin = copy.deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})
    vars(twin).pop("forward", None)  # A trainer's wrapper, which may still call the original.
    return twin


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
