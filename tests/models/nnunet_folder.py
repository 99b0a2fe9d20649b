"""nnU-Net folders with seeded random weights, and a slow, plain predictor to compare with."""

import json
from itertools import combinations, product

import nibabel
import numpy as np
import torch
from dynamic_network_architectures.architectures import unet
from scipy import ndimage
from skimage.transform import resize
from torch import nn

from aiace_node.geometry.image import Grid, Image

STAGES = {
    "n_stages": 2,
    "features_per_stage": [4, 8],
    "kernel_sizes": [[1, 3, 3], [3, 3, 3]],
    "strides": [[1, 1, 1], [1, 2, 2]],
    "n_conv_per_stage_decoder": [1],
    "conv_bias": True,
    "norm_op_kwargs": {"eps": 1e-5, "affine": True},
    "nonlin_kwargs": {"inplace": True},
}
REGIONS = {
    "labels": {"background": 0, "Whole": [1, 2, 3], "Core": [2, 3], "Spot": 3, "ignore": 4},
    "regions_class_order": [1, 2, 3],
}
VARIANTS = {
    "plain": {},
    "old plans, RAS reader": {"old": True, "reader": "NibabelIOWithReorient", "stored": "LAS"},
    "residual, two folds, mirrored": {
        "network": "ResidualEncoderUNet",
        "folds": 2,
        "mirror": (0, 2),
    },
    "old residual, regions": {"old": True, "network": "ResidualEncoderUNet", "dataset": REGIONS},
    "transposed, stored coronal": {"transpose": [2, 0, 1], "stored": "RIP", "reader": "NibabelIO"},
    "thick slices, feet first": {"spacing": [6.0, 1.5, 1.5], "stored": "RPI"},
    "SimpleITK's RAS reader": {"reader": "SimpleITKIOWithReorient", "stored": "PLI"},
    "smaller than a window, z-score": {"spacing": [9.0, 5.0, 4.0], "scheme": "ZScoreNormalization"},
}


def make_ct(z_mm=None):
    """Smooth noise with sharp edges, and a border of zeros that nnU-Net crops away."""
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(22, 70, 84)), (1.5, 5, 5))
    hu = (noise / noise.std() * 150 + 700 * (noise > noise.std())).round().astype(np.int16)
    hu[:, :3] = hu[:, :, -5:] = 0
    z_mm = np.arange(22) * 3.0 - 20 if z_mm is None else z_mm
    return Image(hu, Grid((-30.0, 12.0), (1.0, 1.25), 70, 84, z_mm))


def as_nifti(ct, stored):
    (x, y), z = ct.grid.origin_mm, ct.grid.z_mm
    affine = np.diag([-ct.grid.spacing_mm[0], -ct.grid.spacing_mm[1], z[1] - z[0], 1])
    affine[:3, 3] = -x, -y, z[0]
    return turned(nibabel.Nifti1Image(ct.voxels.T, affine), stored)


def turned(image, codes):
    start, end = nibabel.io_orientation(image.affine), nibabel.orientations.axcodes2ornt(codes)
    return image.as_reoriented(nibabel.orientations.ornt_transform(start, end))


class Folder:
    """Change `plans`, `dataset` or `checkpoints`, then `write` again."""

    def __init__(
        self,
        root,
        *,
        network="PlainConvUNet",
        old=False,
        folds=1,
        mirror=None,
        reader="SimpleITKIO",
        stored="LPS",
        transpose=(0, 1, 2),
        spacing=(2.5, 2.0, 2.2),
        scheme="CTNormalization",
        dataset=None,
    ):
        self.path = root / "Dataset007_My_Organs" / "nnUNetTrainer__nnUNetPlans__3d_lowres"
        self.images, self.stored, self.mirror = root / "imagesTr", stored, mirror or ()
        labels = {"background": 0, "Whole": 1, "Core": 2, "Spot": 3}
        self.dataset = {"channel_names": {"0": "CT"}, "labels": labels} | (dataset or {})
        blocks = {
            "n_conv_per_stage" if network == "PlainConvUNet" else "n_blocks_per_stage": [1, 2]
        }
        self.settings = {
            "preprocessor_name": "DefaultPreprocessor",
            "patch_size": [12, 20, 24],
            "spacing": [0.5, 0.5, 0.5],
            "normalization_schemes": [scheme],
            "use_mask_for_norm": [False],
        }
        for of, order in {"data": 3, "seg": 1, "probabilities": 1}.items():
            arguments = {"is_seg": of == "seg", "order": order, "order_z": 0}
            self.settings[f"resampling_fn_{of}"] = "resample_data_or_seg_to_shape"
            self.settings[f"resampling_fn_{of}_kwargs"] = arguments | {"force_separate_z": None}
        self.settings |= _old_layout(network) if old else _new_layout(network, blocks)
        hu = {"percentile_00_5": -180.5, "percentile_99_5": 900.0, "mean": 120.0, "std": 260.0}
        self.plans = {
            "dataset_name": "Dataset007_My_Organs",
            "image_reader_writer": reader,
            "transpose_forward": list(transpose),
            "transpose_backward": np.argsort(transpose).tolist(),
            "label_manager": "LabelManager",
            "foreground_intensity_properties_per_channel": {"0": hu},
            "configurations": {
                "3d_fullres": self.settings,
                "3d_lowres": {"inherits_from": "3d_fullres", "spacing": list(spacing)},
            },
        }
        outputs = len(self.dataset.get("regions_class_order") or self.dataset["labels"])
        self.networks = [_network(network, blocks, outputs, seed) for seed in range(folds)]
        self.checkpoints = [
            {
                "network_weights": one.state_dict(),
                "logging": {"dice": [[np.float32(0.5)]], "losses": np.zeros(2)},
                "_best_ema": np.float64(0.5),
                "init_args": {"configuration": "3d_lowres", "device": torch.device("cuda")},
                "trainer_name": "nnUNetTrainer",
                "inference_allowed_mirroring_axes": mirror,
            }
            for one in self.networks
        ]
        self.images.mkdir(parents=True)
        nibabel.save(as_nifti(make_ct(), stored), self.images / "case_0000.nii.gz")
        self.write()

    def write(self):
        for fold, checkpoint in enumerate(self.checkpoints):
            (self.path / f"fold_{fold}").mkdir(parents=True, exist_ok=True)
            torch.save(checkpoint, self.path / f"fold_{fold}" / "checkpoint_final.pth")
        (self.path / "plans.json").write_text(json.dumps(self.plans))
        (self.path / "dataset.json").write_text(json.dumps(self.dataset))

    def masks(self, values):
        labels = {k: v for k, v in self.dataset["labels"].items() if v and k != "ignore"}
        return {name: np.isin(values, value) for name, value in labels.items()}

    def predict(self, ct):
        """Label values on the CT's grid, found by way of a file as the model would have read it."""
        reorients = "Reorient" in self.plans["image_reader_writer"]
        file, order = (
            as_nifti(ct, "RAS" if reorients else self.stored),
            self.plans["transpose_forward"],
        )
        hu = file.get_fdata().T.transpose(order)
        ct_mm = np.array(file.header.get_zooms(), float)[::-1][order]
        network_mm = np.array(self.plans["configurations"]["3d_lowres"]["spacing"])
        (box,) = ndimage.find_objects((hu != 0).astype(int))
        image = hu[box]
        if self.settings["normalization_schemes"] == ["CTNormalization"]:
            image = (image.clip(-180.5, 900) - 120) / 260
        else:
            image = (image - image.mean()) / image.std()
        shape = np.round(ct_mm / network_mm * image.shape).astype(int)
        logits = self._slide(_resize(image, shape, 3, ct_mm, network_mm))
        logits = np.stack([_resize(one, image.shape, 1, network_mm, ct_mm) for one in logits])
        values = np.zeros(hu.shape, np.int16)
        if painted := self.dataset.get("regions_class_order"):
            for value, one in zip(painted, logits, strict=True):
                values[box][one > 0] = value
        else:
            values[box] = logits.argmax(axis=0)
        result = nibabel.Nifti1Image(values.transpose(np.argsort(order)).T, file.affine)
        return np.asarray(turned(result, "LPS").dataobj).T

    @torch.no_grad()
    def _slide(self, image):
        patch = np.array(self.settings["patch_size"])
        short = np.maximum(patch - image.shape, 0)
        padded = np.pad(image, np.c_[short // 2, short - short // 2]).astype(np.float32)
        weight = np.zeros(patch)
        weight[*patch // 2] = 1
        weight = ndimage.gaussian_filter(weight, patch / 8, mode="constant")
        room = padded.shape - patch
        starts = [
            np.linspace(0, r, n).round()
            for r, n in zip(room, -(-2 * room // patch) + 1, strict=True)
        ]
        flips = [c for n in range(4) for c in combinations([2 + a for a in self.mirror], n)]
        total = np.zeros((self.networks[0].decoder.num_classes, *padded.shape))
        weights = np.zeros(padded.shape)
        for start in np.array(list(product(*starts)), int):
            window = tuple(map(slice, start, start + patch))
            x = torch.from_numpy(padded[window])[None, None]
            for network, axes in product(self.networks, flips):
                total[:, *window] += network(x.flip(axes)).flip(axes)[0].numpy() * weight
                weights[window] += weight
        return (total / weights)[:, *map(slice, short // 2, short // 2 + image.shape)]


def _resize(image, shape, order, from_mm, to_mm):
    thick = [mm.argmax() for mm in (from_mm, to_mm) if mm.max() / mm.min() > 3]
    if not thick:
        return resize(image, shape, order, mode="edge", anti_aliasing=False)
    planes = [
        resize(plane, np.delete(shape, thick[0]), order, mode="edge", anti_aliasing=False)
        for plane in np.moveaxis(image, thick[0], 0)
    ]
    nearest = (np.arange(shape[thick[0]]) + 0.5) * len(planes) // shape[thick[0]]
    return np.stack([planes[int(index)] for index in nearest], axis=thick[0])


def _network(name, blocks, outputs, seed):
    torch.manual_seed(seed)
    layers = {"conv_op": nn.Conv3d, "norm_op": nn.InstanceNorm3d, "nonlin": nn.LeakyReLU}
    network = getattr(unet, name)(input_channels=1, num_classes=outputs, **STAGES | blocks | layers)
    for key, parameter in network.named_parameters():
        if "seg_layers" in key:
            nn.init.normal_(parameter, std=1 if key.endswith("weight") else 1e-3)
            parameter.data -= parameter.data.mean(dim=-min(parameter.ndim, 4), keepdim=True)
        elif ".norm." in key:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return network.eval()


def _old_layout(network):
    return {
        "UNet_class_name": network,
        "UNet_base_num_features": 4,
        "unet_max_num_features": 320,
        "n_conv_per_stage_encoder": [1, 2],
        "n_conv_per_stage_decoder": [1],
        "num_pool_per_axis": [0, 1, 1],
        "pool_op_kernel_sizes": STAGES["strides"],
        "conv_kernel_sizes": STAGES["kernel_sizes"],
    }


def _new_layout(network, blocks):
    layers = {
        "conv_op": "torch.nn.modules.conv.Conv3d",
        "norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d",
        "nonlin": "torch.nn.LeakyReLU",
        "dropout_op": None,
    }
    architecture = {
        "network_class_name": f"dynamic_network_architectures.architectures.unet.{network}",
        "arch_kwargs": STAGES | blocks | layers | {"dropout_op_kwargs": None},
        "_kw_requires_import": list(layers),
    }
    return {"architecture": architecture}
