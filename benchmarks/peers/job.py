"""The usual stack, from a DICOM folder to an RTSTRUCT file. Arguments: CT MODEL OUT RUNS.

It runs the node's network in the node's precision, and takes the cheap way wherever there is one:
External from the coarse image, and labels enlarged by nearest neighbour.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference
from rt_utils import RTStructBuilder

from aiace_node.models.device import choose_device
from aiace_node.models.store import read_model
from aiace_node.models.unet import build_network, ct_channels
from benchmarks.harness import median_seconds, peak_mb

ct_folder, model_folder, out, runs = sys.argv[1:]
model, device = read_model(Path(model_folder)), choose_device()
manifest = model.manifest
network = build_network(manifest)
network.load_state_dict(safetensors.torch.load(model.read_weights()))
network.to(device.where, device.dtype).eval()


def enlarged(coarse, ct):
    """As rt-utils wants it: [row, column, slice]."""
    fine = sitk.Resample(coarse, ct, interpolator=sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(fine).transpose(1, 2, 0)


@torch.inference_mode()
def job():
    ct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(ct_folder), sitk.sitkInt16)
    size = np.round(np.multiply(ct.GetSize(), ct.GetSpacing()) / manifest.spacing_mm)
    coarse = sitk.Resample(
        ct,
        size.astype(int).tolist(),
        interpolator=sitk.sitkLinear,
        outputOrigin=ct.GetOrigin(),
        outputSpacing=manifest.spacing_mm,
        outputDirection=ct.GetDirection(),
        defaultPixelValue=-1000,
        outputPixelType=sitk.sitkFloat32,
    )
    inputs = ct_channels(
        torch.from_numpy(sitk.GetArrayFromImage(coarse))[None], manifest.windows_hu
    )
    logits = sliding_window_inference(inputs.to(device.where, device.dtype), (96,) * 3, 1, network)
    best, label = logits[0].max(dim=0)
    labels = sitk.GetImageFromArray(((label + 1) * (best > 0)).byte().cpu().numpy())
    labels.CopyInformation(coarse)
    solid = sitk.BinaryMorphologicalOpening(coarse > -400, (1, 1, 0))
    body = sitk.BinaryFillhole(sitk.RelabelComponent(sitk.ConnectedComponent(solid)) == 1)

    rtstruct = RTStructBuilder.create_new(dicom_series_path=ct_folder)
    rtstruct.add_roi(mask=enlarged(body, ct) > 0, name="External")
    organs = enlarged(labels, ct)
    for number, organ in enumerate(manifest.labels, start=1):
        rtstruct.add_roi(mask=organs == number, name=organ.name)
    rtstruct.save(out)


idle_mb = peak_mb()
with contextlib.redirect_stdout(io.StringIO()):
    seconds = median_seconds(job, int(runs))
print(json.dumps({"seconds": seconds, "peak_mb": peak_mb(), "idle_mb": idle_mb}))
