"""From settings to a model that is ready to sample. Code that comes with a checkpoint is never run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from workings.errors import UsageError, WorkingsError, missing_extra
from workings.policies.embedded.attention import Unsupported
from workings.policies.embedded.batcher import ContinuousBatcher
from workings.policies.embedded.layers import accelerate
from workings.policies.embedded.live import twin
from workings.policies.embedded.plain import PlainRunner
from workings.policies.embedded.pooled import Forward, PooledRunner
from workings.policies.embedded.sequence import ModelRunner
from workings.policies.embedded.settings import EngineSettings
from workings.policies.tokenizer import load_tokenizer

logger = logging.getLogger(__name__)

_CPU_CACHE_GIB = 4
_UNSTATED_CONTEXT = 32768


def load(settings: EngineSettings) -> ContinuousBatcher:
    model = twin(settings.model) if settings.live else load_model(settings.model, settings.device, settings.dtype)
    with quiet(), torch.inference_mode():
        runner = _runner(model.eval(), settings)
    return ContinuousBatcher(runner, model, settings.tokenizer or load_tokenizer(settings.model), settings)


def _runner(model: Any, settings: EngineSettings) -> ModelRunner:
    context = _context(model.config.get_text_config())
    for forward in _forwards(model.device):
        try:
            runner = PooledRunner(model, forward, context, _cache_bytes(model.device, settings))
        except Unsupported as error:
            reason = str(error)
            logger.info("%s cannot run %s: %s", forward.__name__, settings.name, reason)
        else:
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


def _cache_bytes(device: torch.device, settings: EngineSettings) -> int:
    if settings.cache_gib is None and device.type == "cuda":
        torch.cuda.empty_cache()
        free, _ = torch.cuda.mem_get_info(device)
        return free // (5 if settings.live else 2)  # A trainer needs most of what is left.
    return int((settings.cache_gib or _CPU_CACHE_GIB) * 2**30)


def load_model(name: str, device: str | None = None, dtype: str | None = None) -> Any:
    """The plain model on its device."""
    place = _device(device)
    try:
        with quiet():
            return _weights(name, getattr(torch, dtype or ("bfloat16" if place.type == "cuda" else "float32"))).to(
                place
            )
    except WorkingsError:
        raise
    except Exception as error:  # Bad checkpoints raise a dozen unrelated types.
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"Cannot load the model '{name}'. Give a Hugging Face model that you can access, or a folder. ({reason})"
        ) from error


def _weights(name: str, dtype: torch.dtype) -> Any:
    """The model, with its adapter applied if it is one."""
    if not Path(name, "adapter_config.json").is_file():
        # Left to itself, transformers downloads compiled kernels from the hub and runs them.
        model, report = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, use_kernels=False, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random.
            raise UsageError(f"'{name}' is not a whole causal language model: it has no weights for {missing[0]}.")
        return model
    try:
        from peft import PeftConfig, PeftModel
    except ImportError as error:
        raise missing_extra("Loading a LoRA adapter", "train") from error
    adapter = PeftConfig.from_pretrained(name)
    if not adapter.base_model_name_or_path:
        raise UsageError(f"The adapter '{name}' does not name its base model.")
    adapted = PeftModel.from_pretrained(_weights(adapter.base_model_name_or_path, dtype), name, torch_device="cpu")
    # Merged into 16 bits, much of a small update would be rounded away. DoRA cannot run on packed weights.
    merge = dtype == torch.float32 or getattr(adapter, "use_dora", False)
    return adapted.merge_and_unload() if merge else adapted.get_base_model()


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"Cannot use the device '{name}': {str(error).splitlines()[0]}") from error


@contextmanager
def quiet() -> Iterator[None]:
    """Silences transformers. The Hub still shows a download's progress."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(hook)
