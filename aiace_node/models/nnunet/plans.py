"""Reading an nnU-Net folder's plans.json and dataset.json. What we cannot reproduce is refused."""

import json
import re
from pathlib import Path
from typing import Any

from aiace_node.errors import InputError

Json = dict[str, Any]

_LAYERS = {
    "conv_op": "Conv3d",
    "norm_op": "InstanceNorm3d",
    "nonlin": "LeakyReLU",
}
_KNOWN_ARGUMENTS = {
    *(*_LAYERS, "n_stages", "features_per_stage", "kernel_sizes", "strides", "conv_bias"),
    *("n_conv_per_stage", "n_blocks_per_stage", "n_conv_per_stage_decoder", "deep_supervision"),
    *("norm_op_kwargs", "nonlin_kwargs", "dropout_op", "dropout_op_kwargs"),
}


class NotReproducibleError(InputError):
    """The model uses something that would give other contours here than in nnU-Net."""


def read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: it is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: it is not nnU-Net's {path.name}")
    return content


def configuration(plans: Json, name: str) -> Json:
    """The configuration with all that it inherits, if it is one that we can run."""
    chain = [name]
    while parent := plans["configurations"][chain[-1]].get("inherits_from"):
        if parent in chain:
            raise NotReproducibleError(f"configuration {parent} inherits from itself")
        chain.append(parent)
    settings = {k: v for link in reversed(chain) for k, v in plans["configurations"][link].items()}
    if len(settings["patch_size"]) != 3:
        raise NotReproducibleError(f"configuration {name} is 2D; use 3d_fullres or 3d_lowres")
    if stage := settings.get("previous_stage"):
        raise NotReproducibleError(f"configuration {name} is a cascade; import {stage} instead")
    _require("preprocessor", settings["preprocessor_name"], "DefaultPreprocessor")
    _require("label manager", plans.get("label_manager", "LabelManager"), "LabelManager")
    return settings


def architecture(settings: Json) -> Json:
    """Class names are compared with ours, never imported."""
    if "architecture" not in settings:  # The layout before nnU-Net 2.3.
        blocks, first = settings["n_conv_per_stage_encoder"], settings["UNet_base_num_features"]
        most = settings["unet_max_num_features"]
        return {
            "network": _network(settings["UNet_class_name"]),
            "features": [min(first * 2**stage, most) for stage in range(len(blocks))],
            "kernel_sizes": settings["conv_kernel_sizes"],
            "strides": settings["pool_op_kernel_sizes"],
            "encoder_blocks": blocks,
            "decoder_blocks": settings["n_conv_per_stage_decoder"],
        }
    package, _, name = settings["architecture"]["network_class_name"].rpartition(".")
    ours = package.startswith("dynamic_network_architectures.")
    network = _network(name if ours else f"{package}.{name}")
    given = settings["architecture"]["arch_kwargs"]
    for key, layer in _LAYERS.items():
        _require(key, re.sub(r"^torch\.nn\.(.*\.)?", "", str(given[key])), layer)
    if unknown := sorted(given.keys() - _KNOWN_ARGUMENTS):
        raise NotReproducibleError(f"network argument {unknown[0]} is not supported")
    norm = {"eps": 1e-5, "affine": False} | (given["norm_op_kwargs"] or {})
    _require("norm_op_kwargs", norm, {"eps": 1e-5, "affine": True})
    slope = (given["nonlin_kwargs"] or {}).get("negative_slope", 0.01)
    _require("negative_slope", slope, 0.01)
    _require("dropout_op", given.get("dropout_op"), None)
    _require("conv_bias", given.get("conv_bias"), True)
    return {
        "network": network,
        "features": given["features_per_stage"],
        "kernel_sizes": given["kernel_sizes"],
        "strides": given["strides"],
        "encoder_blocks": given.get("n_conv_per_stage") or given["n_blocks_per_stage"],
        "decoder_blocks": given["n_conv_per_stage_decoder"],
    }


def normalisation(plans: Json, settings: Json, dataset: Json) -> Json | None:
    """None stands for each scan's own mean and deviation."""
    channels = list((dataset.get("channel_names") or dataset["modality"]).values())
    if len(channels) != 1:
        raise NotReproducibleError(f"it needs {len(channels)} images ({', '.join(channels)})")
    scheme = settings["normalization_schemes"][0]
    _require("normalisation", scheme, "CTNormalization", "ZScoreNormalization")
    if scheme == "CTNormalization":
        hu = plans["foreground_intensity_properties_per_channel"]["0"]
        clip_hu = hu["percentile_00_5"], hu["percentile_99_5"]
        return {"clip_hu": clip_hu, "mean_hu": hu["mean"], "deviation_hu": hu["std"]}
    if not re.search("(?<![a-z])ct(?![a-z])", channels[0].lower()):
        raise NotReproducibleError(f"its input is named {channels[0]!r}, which is not a CT")
    _require("use_mask_for_norm", settings["use_mask_for_norm"][0], False)
    return None


def resampling(settings: Json, of: str, *orders: int) -> Json:
    key = f"resampling_fn_{of}"
    _require(key, settings[key], "resample_data_or_seg_to_shape")
    usual = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": False}
    given: Json = usual | settings[f"{key}_kwargs"]
    if unknown := sorted(given.keys() - usual.keys()):
        raise NotReproducibleError(f"{key} argument {unknown[0]} is not supported")
    _require(f"{key} is_seg", given.pop("is_seg"), False)
    _require(f"{key} order", given["order"], *orders)
    _require(f"{key} order_z", given["order_z"], 0, 1)
    return given


def labels(dataset: Json) -> tuple[dict[str, list[int]], list[int] | None]:
    """The label values of each structure and, for regions, the value that each output paints."""
    listed = {
        name: [int(v) for v in (value if isinstance(value, list) else [value])]
        for name, value in dataset["labels"].items()
        if name != "ignore"
    }
    drawn = {name: values for name, values in listed.items() if any(values)}
    if all(len(values) == 1 for values in listed.values()):
        if {v for (v,) in drawn.values()} != set(range(1, len({*map(tuple, drawn.values())}) + 1)):
            raise NotReproducibleError("its label values are not consecutive from 1")
        return drawn, None
    painted = [int(value) for value in dataset["regions_class_order"]]
    if len(painted) != len(drawn) or any(0 in values for values in drawn.values()):
        raise NotReproducibleError("its regions and regions_class_order do not fit each other")
    return drawn, painted


def _network(name: str) -> str:
    _require("network", name, "PlainConvUNet", "ResidualEncoderUNet")
    return name


def _require(what: str, value: object, *supported: object) -> None:
    if value not in supported:
        choices = " or ".join(map(str, supported))
        raise NotReproducibleError(f"{what} {value} is not supported, only {choices}")
