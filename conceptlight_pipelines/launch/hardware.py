"""Choices that follow the hardware."""

import torch


def native_precision(device: torch.device) -> str:
    """bf16 where the processor has instructions for it. Emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native else "32-true"
