"""The one training loop. It keeps a checkpoint, and resumes from it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aiace_node.models.device import choose_device
from aiace_node.models.manifest import EditorManifest, SegmentationManifest
from aiace_node.models.unet import UNet

Forward = Callable[[Tensor], Tensor]
Lesson = Callable[[Forward, np.random.Generator], Tensor]
"""Draws a batch, runs the network on it, and returns the loss."""


class Plan(NamedTuple):
    manifest: SegmentationManifest | EditorManifest
    lesson: Lesson
    is_tuning: bool
    """It starts from a model that must not forget what it learnt from other cases."""


_MUON_RATE, _ADAM_RATE = 6e-3, 1e-3
_TUNING_PACE = 0.25
_WARM_UP_STEPS = 100
_COOL_DOWN_SHARE = 0.7
_CHECKPOINT_SECONDS = 60


def train(
    network: UNet,
    plan: Plan,
    *,
    steps: int,
    seed: int,
    checkpoint: Path,
    report: Callable[[int, float], None],
) -> None:
    """Train in place, calling `report(step, loss)` after each step."""
    device = choose_device()
    network.to(device.where)
    matrices = _inner_matrices(network)
    # Muon needs about half of AdamW's steps here, which is what makes training on a CPU practical.
    # Its steps must not grow with a layer's width: these settle every filter near a gain of one.
    # Otherwise the signal swells from level to level, until the deepest ReLUs shut for good.
    muon = torch.optim.Muon(matrices.values(), weight_decay=0.02, adjust_lr_fn="original")
    adam = torch.optim.AdamW([p for p in network.parameters() if p not in matrices], weight_decay=0)
    parts: dict[str, UNet | torch.optim.Optimizer] = {"net": network, "muon": muon, "adam": adam}

    def forward(inputs: Tensor) -> Tensor:
        # bfloat16 has float32's range, so gradients need no scaling.
        with torch.autocast(device.where.type, torch.bfloat16, device.dtype != torch.float32):
            logits: Tensor = network(inputs.to(device.where))
        return logits.float()

    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device.where, weights_only=True)
        done = state["step"]
        for name, part in parts.items():
            part.load_state_dict(state[name])

    saved_at = time.monotonic()
    for step in range(done + 1, steps + 1):
        share = min(
            step / min(_WARM_UP_STEPS, steps / 10),
            1,
            (steps + 1 - step) / (steps * _COOL_DOWN_SHARE),
        )
        for optimiser, rate in ((muon, _MUON_RATE), (adam, _ADAM_RATE)):
            optimiser.param_groups[0]["lr"] = rate * share * (_TUNING_PACE if plan.is_tuning else 1)
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**31)))
        network.zero_grad()
        loss = plan.lesson(forward, rng)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
        for weight, matrix in matrices.items():
            assert weight.grad is not None
            matrix.grad = _as_matrix(weight.grad)
        muon.step()
        adam.step()
        report(step, loss.item())
        if step == steps or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            unfinished = checkpoint.with_suffix(".part")
            torch.save({"step": step} | {n: p.state_dict() for n, p in parts.items()}, unfinished)
            unfinished.replace(checkpoint)
            saved_at = time.monotonic()


def _inner_matrices(network: UNet) -> dict[Tensor, Tensor]:
    """Each hidden kernel, with a 2D view of its memory, which is the shape that Muon takes."""
    inner = (*network.down.parameters(), *network.up.parameters(), *network.merge.parameters())
    return {weight: _as_matrix(weight.detach()) for weight in inner if weight.ndim > 1}


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
