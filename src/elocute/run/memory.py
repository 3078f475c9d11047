"""How much memory fine-tuning a model needs, and the settings with which it fits a GPU."""

import torch

from elocute.engine.config import EngineConfig
from elocute.importers.source import Source
from elocute.speech.advice import Advice, rounded

# For each parameter: 4 for its value, 2 for its copy in half precision, 4 for its gradient, and 8
# for AdamW's moments. Adafactor's state and LoRA's adapters are too small to count.
BYTES_PER_PARAMETER = {"adamw": 18, "adafactor": 10, "lora": 6}
_FOR_PARAMETERS = 0.75  # of a GPU's memory; the rest is for activations
_ROOMY = 0.4
_LORA_RANK = 16
_LORA_RATE = 5e-4
_TYPICAL_WEIGHT = 0.02  # Adafactor's rate is relative to the weights' size


def _gpu_bytes(device: torch.device) -> int | None:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def advise_on_memory(
    advice: Advice, engine: EngineConfig, source: Source, device: torch.device, users: set[str]
) -> None:
    """`users` are the keys that the user has set."""
    memory = _gpu_bytes(device)
    uses_lora = bool(engine.train.lora.rank)
    if memory and engine.parallel.fsdp == 1:
        parameters = sum(tensor.numel() for tensor in source.weights.values())
        share = {way: size * parameters / memory for way, size in BYTES_PER_PARAMETER.items()}
        reason = f"to fit {parameters / 1e9:.2g} billion parameters in {memory / 2**30:.0f} GiB"
        if share["lora" if uses_lora else "adamw"] > _ROOMY:
            advice.add("train.activation_checkpointing", True, reason)
        if "train.lora.rank" not in users and share["adafactor"] > _FOR_PARAMETERS:
            advice.add("train.lora.rank", _LORA_RANK, reason)
            uses_lora = True
        elif not uses_lora and share["adamw"] > _FOR_PARAMETERS and "optim.name" not in users:
            advice.add("optim.name", "adafactor", reason)
    if uses_lora:
        advice.add("optim.lr", _LORA_RATE, "suits LoRA")


def scale_for_adafactor(advice: Advice, engine: EngineConfig) -> None:
    if "optim.name" in advice or engine.optim.name == "adafactor":
        rate = advice["optim.lr"].value / _TYPICAL_WEIGHT
        advice.add("optim.lr", rounded(rate), "Adafactor's is relative to the weights")
