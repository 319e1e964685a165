"""Chooses the device and the precision."""

import os

import torch

from schemas.errors import require
from trainer.config.model import Precision


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    index, gpus = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    require(index < gpus, f"torchrun started more ranks than this machine's {gpus} GPU(s).")
    return torch.device("cuda", index)


def choose_precision(precision: Precision, device: torch.device) -> Precision:
    """Emulated bf16 is ten to several hundred times slower than fp32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def inference_precision(precision: Precision, device: torch.device) -> Precision:
    """On a CPU, scores should not depend on the processor's make."""
    return (
        "fp32"
        if (precision, device.type) == ("auto", "cpu")
        else choose_precision(precision, device)
    )


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    enabled = choose_precision(precision, device) == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
