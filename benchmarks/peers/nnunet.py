"""nnU-Net itself, training a model and predicting with it.

train CASES WORK small|full STEPS
predict MODEL CT OUT REPEATS
variants FOLDER
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import SimpleITK as sitk
import torch

# To find one trainer or network, nnU-Net imports all, and its transformers need torchvision.
for unused in ("primus", "dinov2_eva"):
    stand_in = sys.modules[f"dynamic_network_architectures.architectures.{unused}"] = Mock()
    del stand_in.ResidualEncoderUNet

DATASET = "Dataset001_Neck"
ORGANS = ["Bone_Mandible", "Brainstem", "SpinalCord", "Parotid_L", "Parotid_R"]
STORED_AS = "LAS"
"""As dcm2niix writes an axial CT: neither our axes nor RAS, so a wrong guess would show."""
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def write_dataset(cases, folder, count):
    complete = [c for c in sorted(cases.iterdir()) if all(mask(c, o).exists() for o in ORGANS)]
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for case in complete[:count]:
        ct = sitk.ReadImage(case / "ct.nii.gz")
        values = np.zeros(ct.GetSize()[::-1], np.uint8)
        for value, organ in enumerate(ORGANS, 1):
            values[sitk.GetArrayFromImage(sitk.ReadImage(mask(case, organ))) > 0] = value
        labels = sitk.GetImageFromArray(values)
        labels.CopyInformation(ct)
        for image, name in ((ct, f"imagesTr/{case.name}_0000"), (labels, f"labelsTr/{case.name}")):
            sitk.WriteImage(sitk.DICOMOrient(image, STORED_AS), folder / f"{name}.nii.gz")
    dataset = {
        "channel_names": {"0": "CT"},
        "labels": {name: value for value, name in enumerate(["background", *ORGANS])},
        "numTraining": len(complete[:count]),
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "SimpleITKIO",
    }
    (folder / "dataset.json").write_text(json.dumps(dataset))


def mask(case, organ):
    return case / f"{organ}.nii.gz"


def shrink(plans_path):
    plans = json.loads(plans_path.read_text())
    configuration = plans["configurations"]["3d_fullres"]
    configuration.update(patch_size=[32, 48, 48], batch_size=2)
    configuration["architecture"]["arch_kwargs"].update(
        n_stages=4,
        features_per_stage=[8, 16, 32, 48],
        kernel_sizes=[[3, 3, 3]] * 4,
        strides=[[1, 1, 1]] + [[2, 2, 2]] * 3,
        n_conv_per_stage=[1, 2, 2, 2],
        n_conv_per_stage_decoder=[1, 1, 1],
    )
    plans_path.write_text(json.dumps(plans))


def train(cases, work, size, steps):
    """Two folds, mirrored along z and y. To save time the second starts from the first."""
    small, work = size == "small", Path(work)
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(work / name)
    os.environ["nnUNet_compile"] = "false"  # noqa: SIM112
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api
    from nnunetv2.run.run_training import get_trainer_from_args, maybe_load_checkpoint
    from nnunetv2.training.nnUNetTrainer.variants.optimizer.nnUNetTrainerAdam import (
        nnUNetTrainerVanillaAdam,
    )

    write_dataset(Path(cases), work / "raw" / DATASET, 10 if small else 20)
    processes = 1 if small else min(os.cpu_count(), 8)
    api.extract_fingerprints([1], num_processes=processes, verbose=False)
    api.plan_experiments([1], overwrite_target_spacing=(5, 5, 5) if small else (2.5, 1, 1))
    if small:
        shrink(work / "preprocessed" / DATASET / "nnUNetPlans.json")
    api.preprocess([1], configurations=["3d_fullres"], num_processes=[processes])

    if small:
        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
        torch.set_num_threads(1)
    start_from = None
    for fold, epochs in enumerate((5, 1)):
        trainer = get_trainer_from_args(
            DATASET, "3d_fullres", fold, "nnUNetTrainer_onlyMirror01", device=DEVICE
        )
        trainer.num_epochs, trainer.num_iterations_per_epoch = epochs, -(-int(steps) // 6)
        trainer.num_val_iterations_per_epoch = 2
        # Its usual SGD needs thousands of steps before anything is drawn.
        trainer.initial_lr = (1e-2 if small else 1e-3) / (1 + 4 * fold)
        trainer.configure_optimizers = nnUNetTrainerVanillaAdam.configure_optimizers.__get__(
            trainer
        )
        trainer.oversample_foreground_percent = 1.0 if small else 0.5
        maybe_load_checkpoint(trainer, False, False)
        if start_from:
            trainer.initialize()
            trainer.network.load_state_dict(start_from)
        trainer.run_training()
        start_from = trainer.network.state_dict()
    print(json.dumps({"cpu_seconds": time.process_time()}))


def predict(model, ct, out, repeats):
    """From DICOM to a label map in memory, the quickest way that nnU-Net offers."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=DEVICE, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(model, None)
    with torch.inference_mode(), torch.autocast("cuda", enabled=DEVICE.type == "cuda"):
        patch = torch.zeros(1, 1, *predictor.configuration_manager.patch_size, device=DEVICE)
        predictor.network.to(DEVICE)(patch)
    times = []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(ct))
        image = sitk.DICOMOrient(image, STORED_AS)
        values = predictor.predict_single_npy_array(
            sitk.GetArrayFromImage(image)[None], {"spacing": image.GetSpacing()[::-1]}
        )
        times.append(time.perf_counter() - start)
    labels = sitk.GetImageFromArray(values)
    labels.CopyInformation(image)
    sitk.WriteImage(labels, out)
    print(json.dumps({"seconds": statistics.median(times)}))


def variants(folder):
    """Each FOLDER/*/ has a model and a NIfTI image, which the model's own reader reads."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    for root in Path(folder).iterdir():
        predictor = nnUNetPredictor(device=DEVICE, allow_tqdm=False)
        predictor.initialize_from_trained_model_folder(str(next(root.glob("Dataset*/*"))), None)
        files = predictor.plans_manager.image_reader_writer_class()
        image, properties = files.read_images([str(next(root.glob("imagesTr/*")))])
        values = predictor.predict_single_npy_array(image, properties)
        files.write_seg(values, str(root / "labels.nii.gz"), properties)
    print("{}")


if __name__ == "__main__":
    {"train": train, "predict": predict, "variants": variants}[sys.argv[1]](*sys.argv[2:])
