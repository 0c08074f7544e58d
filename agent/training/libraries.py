"""The training libraries, imported with their telemetry off. The rest of this package takes them from here."""

import os

from workings.errors import missing_extra

try:
    import accelerate
    import datasets
    import huggingface_hub.constants
    import peft
    import torch
    import transformers
    import trl
except ImportError as error:
    raise missing_extra("Training", "train") from error

# Each of TRL's trainers reports itself to the Hub when it is made. The variable for this is read only on import.
huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # With --track wandb, its client would report on itself too.
# On a GPU, transformers would download compiled kernels from the Hub and run them, and fail where it cannot.
os.environ.setdefault("USE_HUB_KERNELS", "0")

__all__ = ["accelerate", "datasets", "peft", "torch", "transformers", "trl"]
