"""Chooses the device and the precision."""

import os

import torch

from schemas.errors import require
from trainer.config.model import Precision


def default_device() -> torch.device:
    """Returns this rank's GPU, or the CPU on a machine without CUDA."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    gpus = torch.cuda.device_count()
    require(local_rank < gpus, f"torchrun started more ranks than this machine's {gpus} GPU(s).")
    return torch.device("cuda", local_rank)


def choose_precision(precision: Precision, device: torch.device) -> Precision:
    """Resolves "auto" to bf16 if the device supports it natively, and otherwise to fp32.

    Emulated bf16 is ten to several hundred times slower than fp32.
    """
    if precision != "auto":
        return precision
    if device.type == "cuda":  # bf16 came with Ampere, which has compute capability 8.0
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def inference_precision(precision: Precision, device: torch.device) -> Precision:
    """Resolves "auto" for inference: fp32 on any CPU, so that scores do not depend on its make."""
    if precision == "auto" and device.type == "cpu":
        return "fp32"
    return choose_precision(precision, device)


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    """Returns a context that computes in bf16 if that is the precision, and else does nothing."""
    enabled = choose_precision(precision, device) == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
