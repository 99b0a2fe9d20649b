"""From data folders to a model folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

import safetensors.torch
import torch

from aiace_node.errors import InputError
from aiace_node.models.manifest import Manifest
from aiace_node.models.store import StoredModel, write_model
from aiace_node.models.unet import build_network
from aiace_node.training.cases import find_cases
from aiace_node.training.editing import plan_editor
from aiace_node.training.loop import train
from aiace_node.training.segmentation import plan_segmentation

CHECKPOINT = "checkpoint.pt"


def train_model(
    data: Sequence[Path],
    out: Path,
    *,
    editor: bool,
    version: str,
    steps: int,
    seed: int,
    report: Callable[[int, float], None],
) -> StoredModel:
    """Train a model into `out`, going on from the checkpoint there if a run was interrupted."""
    cases = [case for folder in data for case in find_cases(folder)]
    if not cases:
        raise InputError(f"{', '.join(map(str, data))}: no case folder with a ct.nii.gz in it")
    manifest: Manifest
    manifest, lesson = plan_editor(data, version) if editor else plan_segmentation(cases, version)
    torch.manual_seed(seed)
    network = build_network(manifest)
    out.mkdir(parents=True, exist_ok=True)
    train(network, lesson, steps=steps, seed=seed, checkpoint=out / CHECKPOINT, report=report)
    weights = {name: value.half().contiguous() for name, value in network.state_dict().items()}
    card = (
        f"# {out.name}\n\nTrained for {steps} steps, seed {seed}, on {len(cases)} CT scans.\n\n"
        "Before clinical use, say here whose contours it learnt from, what `aiace-node evaluate`\n"
        "gave on other patients, and where it fails.\n"
    )
    model = write_model(out, manifest, safetensors.torch.save(weights), card)
    (out / CHECKPOINT).unlink()
    return model
