"""Where networks run, and in which precision."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype

    @property
    def name(self) -> str:
        kind = torch.cuda.get_device_name(self.where) if self.where.type == "cuda" else "CPU"
        return f"{kind} ({str(self.dtype).removeprefix('torch.')})"


REFERENCE = Device(torch.device("cpu"), torch.float32)
"""What the quicker devices and precisions are compared with."""
NATIVE_BFLOAT16 = Device(torch.device("cpu"), torch.bfloat16)


def choose_device() -> Device:
    """CUDA in half precision if present; else the CPU, in bfloat16 only where that is native."""
    if torch.cuda.is_available():
        return Device(torch.device("cuda"), torch.float16)
    # Without the instructions torch emulates bfloat16, several times slower than float32.
    return NATIVE_BFLOAT16 if torch.cpu._is_avx512_bf16_supported() else REFERENCE
