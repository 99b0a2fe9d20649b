"""From cases to a model folder."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from aiace_node.errors import InputError
from aiace_node.models.engine import load_network
from aiace_node.models.store import MANIFEST, StoredModel, write_model
from aiace_node.models.unet import UNet, build_network
from aiace_node.training.editing import plan_editor
from aiace_node.training.loop import Plan, train
from aiace_node.training.records import Record, for_training
from aiace_node.training.segmentation import plan_segmentation


@dataclass(frozen=True)
class Run:
    """An interrupted run leaves a checkpoint in `out`, and goes on from it."""

    out: Path
    version: str
    steps: int
    report: Callable[[int, float], None]
    base: StoredModel | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.out / MANIFEST).exists():
            raise InputError(f"{self.out} holds a model already; choose a new folder")


def train_segmenter(
    run: Run, records: Sequence[Record], structures: Sequence[str], held_out: float
) -> StoredModel:
    used = for_training(records, held_out, run.base.trained_on if run.base else ())
    data = f"{len(used)} CT scans; {len(records) - len(used)} more were held out"
    return _train(run, plan_segmentation(used, structures, run.base, run.version), data)


def train_editor(run: Run, folders: Sequence[Path], starts: StoredModel | None) -> StoredModel:
    plan = plan_editor(folders, run.base, starts, run.version)
    return _train(run, plan, "simulated clicks", repr([*folders, starts and starts.name]))


def _train(run: Run, plan: Plan, data: str, sources: str = "") -> StoredModel:
    manifest = plan.manifest
    torch.manual_seed(run.seed)
    network = build_network(manifest)
    if run.base:
        _start_from(network, run.base)
    # Named for what it is of, so that a run on other cases or structures never resumes from it.
    about = manifest.model_dump_json(exclude={"version"}) + (run.base.version if run.base else "")
    about += sources
    checkpoint = run.out / f"checkpoint-{hashlib.sha256(about.encode()).hexdigest()[:8]}.pt"
    run.out.mkdir(parents=True, exist_ok=True)
    train(network, plan, steps=run.steps, seed=run.seed, checkpoint=checkpoint, report=run.report)
    weights = {name: value.half().contiguous() for name, value in network.state_dict().items()}
    start = f"from {run.base.name} {run.base.version}" if run.base else "afresh"
    card = (
        f"# {run.out.name} {run.version}\n\n"
        f"Trained {start} for {run.steps} steps, seed {run.seed}, on {data}.\n\n"
        "Before clinical use, say here whose contours it learnt from, how it scored on other\n"
        "patients, and where it fails.\n"
    )
    model = write_model(run.out, manifest, safetensors.torch.save(weights), card)
    checkpoint.unlink()
    return model


def _start_from(network: UNet, base: StoredModel) -> None:
    """New structures come last among the outputs, and keep their fresh weights."""
    fresh = network.state_dict()
    for name, value in load_network(base).state_dict().items():
        fresh[name][: len(value)] = value
