"""Reading an nnU-Net checkpoint without running anything in it."""

import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from aiace_node.errors import InputError

# The training log holds NumPy's numbers.
_NUMPY = [
    *("numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
]
# nnU-Net's networks reach each layer by several paths, and so store it under several names.
_ALIAS = re.compile(r"^decoder\.encoder\.|\.(conv|norm)\.\w+$")


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    trainer: str
    configuration: str
    mirror_axes: tuple[int, ...]


class _Ignored:
    """Stands in for values that we have no use for, so that not even NumPy is called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_checkpoint(path: Path) -> Checkpoint:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path}: it is missing, cut short, or not a PyTorch checkpoint")
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _NUMPY]):
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(path):
                raise InputError(f"{path}: it would run {', '.join(unsafe)}, so it is not read")
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        weights = {
            re.sub(r"^(module\.|_orig_mod\.)+", "", name): value
            for name, value in content["network_weights"].items()
        }
        return Checkpoint(
            {name: value for name, value in weights.items() if not _ALIAS.search(name)},
            str(content["trainer_name"]),
            str(content["init_args"]["configuration"]),
            tuple(content["inference_allowed_mirroring_axes"] or ()),
        )
    except KeyError as error:
        raise InputError(f"{path}: it has no {error}, so it is not from nnU-Net v2") from None
    except (pickle.UnpicklingError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: it is not a readable nnU-Net v2 checkpoint") from error
