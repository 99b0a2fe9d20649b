"""Turning an nnU-Net v2 folder into one of our models."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pydantic import ValidationError

from aiace_node.errors import InputError
from aiace_node.geometry.sides import side_of, side_pairs
from aiace_node.models.manifest import EXTERNAL, NnUNetManifest, Relation
from aiace_node.models.nnunet import plans
from aiace_node.models.nnunet.checkpoint import Checkpoint, read_checkpoint
from aiace_node.models.nnunet.network import Ensemble
from aiace_node.models.nnunet.orientation import network_axes
from aiace_node.models.nnunet.plans import Json, NotReproducibleError
from aiace_node.models.store import StoredModel, read_model, write_model

# nnU-Net's own variants that change only how the weights are found.
_PLAIN_TRAINER = re.compile(
    r"nnUNetTrainer(_?(\d+ep(ochs?)?|NoMirroring|onlyMirror01|NoDA|DA5|(DA)?Seg[Oo]rd0|ord0"
    r"|noDummy2DDA|NoDeepSupervision|CosAnneal|warmup|BS8|(Vanilla)?Ada[mn](\den\d)?|noSmooth"
    r"|(Dice|CE|DiceCE|Topk10|DiceTopK10)Loss(LS01)?|probabilisticOversampling(_\d+)?))*"
)


@dataclass(frozen=True)
class Choices:
    orientation: str | None = None
    training_images: Path | None = None
    folds: Sequence[str] = ()
    """By default every numbered one, or else `all`."""
    checkpoint: str = "checkpoint_final.pth"
    step: float = 0.5
    mirroring: bool = True
    drop_sided: bool = False
    accept_trainer: str | None = None


def import_nnunet(source: Path, target: Path, choices: Choices) -> StoredModel:
    """Write the model to `target`, a new folder, which appears whole or not at all."""
    if target.exists() or target.is_symlink():
        raise InputError(f"{target} exists; choose another --name")
    folder = _trained_folder(source)
    paths = _checkpoint_paths(folder, choices)
    checkpoints = [read_checkpoint(path) for path in paths]
    try:
        if len({(c.trainer, c.configuration, c.mirror_axes) for c in checkpoints}) > 1:
            raise NotReproducibleError("its folds were not trained in the same way")
        manifest = _manifest(folder, checkpoints[0], len(checkpoints), choices)
        weights = _weights(manifest, checkpoints)
    except NotReproducibleError as error:
        raise NotReproducibleError(f"{folder} cannot be imported: {error}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{folder} cannot be imported: {key}: {fault['msg']}") from None
    except KeyError as error:
        raise InputError(f"{folder}: its plans.json or dataset.json lacks {error}") from None
    except (TypeError, ValueError, IndexError, AttributeError, AssertionError) as error:
        raise InputError(f"{folder}: its plans.json or dataset.json is damaged: {error}") from None

    # The same files and choices give the same version, and any others another.
    digest = hashlib.sha256(manifest.model_dump_json().encode())
    digest.update(weights)
    manifest = manifest.model_copy(update={"version": digest.hexdigest()[:8]})
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".import") as partial:
            card = _card(target.name, manifest, paths)
            write_model(Path(partial, target.name), manifest, weights, card).folder.rename(target)
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}") from None
    return read_model(target)


def _trained_folder(source: Path) -> Path:
    """The folder with plans.json; people also point at the data set above it, or a fold in it."""
    for pattern in ("plans.json", "*/plans.json", "*/*/plans.json", "../plans.json"):
        found = sorted(path.parent.resolve() for path in source.glob(pattern))
        if len(found) > 1:
            raise InputError(f"{source} has several models; choose {' or '.join(map(str, found))}")
        if found and (pattern != "../plans.json" or source.name.startswith("fold_")):
            return found[0]
    if any(source.rglob("plans.pkl")):
        raise InputError(f"{source} is from nnU-Net v1; only v2 models can be imported")
    raise InputError(f"{source} is not an nnU-Net v2 model's folder: it has no plans.json")


def _checkpoint_paths(folder: Path, choices: Choices) -> list[Path]:
    numbered = sorted(path.name.removeprefix("fold_") for path in folder.glob("fold_[0-9]*"))
    folds = dict.fromkeys(choices.folds or numbered or ["all"])
    paths = [folder / f"fold_{fold}" / choices.checkpoint for fold in folds]
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is missing; choose with --fold and --checkpoint")
    return paths


def _manifest(folder: Path, checkpoint: Checkpoint, folds: int, choices: Choices) -> NnUNetManifest:
    plan, dataset = (plans.read_json(folder / name) for name in ("plans.json", "dataset.json"))
    settings = plans.configuration(plan, checkpoint.configuration)
    design = {
        "architecture": plans.architecture(settings),
        "normalisation": plans.normalisation(plan, settings, dataset),
        "image_resampling": plans.resampling(settings, "data", 0, 1, 3),
        "logit_resampling": plans.resampling(settings, "probabilities", 0, 1),
    }
    trainer = checkpoint.trainer
    if not _PLAIN_TRAINER.fullmatch(trainer) and trainer != choices.accept_trainer:
        raise NotReproducibleError(
            f"trainer {trainer} may change the network or its input in ways that the plans do not "
            f"show. If you know that it changes only the training, add --accept-trainer {trainer}"
        )
    reader, transpose = plan["image_reader_writer"], plan["transpose_forward"]
    axes = network_axes(reader, transpose, choices.orientation, choices.training_images)
    values, painted = plans.labels(dataset)
    outputs = len(painted) if painted else 1 + max(value for (value,) in values.values())
    if any(axes[axis] in "LR" for axis in checkpoint.mirror_axes):
        values = _without_sided(values, choices.drop_sided)
    labels = _usable_names(values)
    return NnUNetManifest.model_validate(
        design
        | {
            "version": "",
            "source": f"{plan['dataset_name']}, {trainer}, {checkpoint.configuration}",
            "folds": folds,
            "axes": axes,
            "spacing_mm": settings["spacing"],
            "patch_size": settings["patch_size"],
            "step": choices.step,
            "mirror_axes": checkpoint.mirror_axes if choices.mirroring else (),
            "outputs": outputs,
            "region_values": painted,
            "labels": [{"name": name, "values": values} for name, values in labels.items()],
            "relations": [
                Relation(first=right, second=left, axis="x") for right, left in side_pairs(labels)
            ],
        }
    )


def _without_sided(values: Json, drop: bool) -> Json:
    paired = {name for pair in side_pairs(values) for name in pair}
    sided = [name for name in values if side_of(name) or name in paired]
    if sided and (not drop or len(sided) == len(values)):
        raise NotReproducibleError(
            f"it was trained with left-right mirroring, so it can swap {', '.join(sided[:6])} with "
            "the other side. Train it with nnUNetTrainerNoMirroring, or leave those labels out "
            "with --drop-sided"
        )
    return {name: value for name, value in values.items() if name not in sided}


def _usable_names(values: Json) -> Json:
    """Names become file names too, and External is the node's own."""
    named: Json = {}
    for name, value in values.items():
        usable = re.sub(r"^\.|[^\w +^~.()-]", "_", name.strip()) or "_"
        usable += "_Model" * (usable.lower() == EXTERNAL.lower())
        if usable.lower() in map(str.lower, named):
            raise NotReproducibleError(f"two of its labels are named {usable}")
        named[usable] = value
    return named


def _weights(manifest: NnUNetManifest, checkpoints: Sequence[Checkpoint]) -> bytes:
    with torch.device("meta"):
        expected = {name: value.shape for name, value in Ensemble(manifest).state_dict().items()}
    weights = {
        f"folds.{fold}.{name}": value.float().contiguous().clone()
        for fold, checkpoint in enumerate(checkpoints)
        for name, value in checkpoint.weights.items()
    }
    for name in sorted(expected.keys() | weights.keys()):
        if name not in weights or weights[name].shape != expected.get(name):
            raise NotReproducibleError(f"its weights do not fit its plans and labels, at {name}")
        if not weights[name].isfinite().all():
            raise NotReproducibleError(f"its training diverged: {name} is not finite")
    return safetensors.torch.save(weights)


def _card(name: str, manifest: NnUNetManifest, paths: Sequence[Path]) -> str:
    mirrored = ", ".join(manifest.axes[axis] for axis in manifest.mirror_axes) or "none"
    return f"""# {name}

Imported from nnU-Net v2: {manifest.source}.

| | |
|---|---|
| Checkpoints | {", ".join(f"{path.parent.name}/{path.name}" for path in paths)} |
| Array axes run towards | {", ".join(manifest.axes)} |
| Spacing | {" x ".join(f"{mm:g}" for mm in manifest.spacing_mm)} mm |
| Window | {" x ".join(map(str, manifest.patch_size))} voxels, in steps of {manifest.step:g} |
| Axes mirrored when predicting | {mirrored} |
| Structures | {", ".join(label.name for label in manifest.labels)} |

Add here its training data, its licence, and how it did when you commissioned it.
"""
