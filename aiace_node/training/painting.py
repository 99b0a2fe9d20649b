"""CT-like pictures of organ shapes that came without their CT."""

import numpy as np
import torch
from torch import Tensor

from aiace_node.training.distortion import smooth_noise

_FAT_HU, _MUSCLE_HU = -100.0, 50.0


def paint(name: str, depth: Tensor, background: Tensor, rng: np.random.Generator) -> Tensor:
    """Paint the shape with signed distance `depth`, in pixels, into a real CT's texture.

    As in a patient, the edge is plain in places and invisible in others, and whoever drew the
    contour did not follow it exactly.
    """

    def noise(wavelength: float) -> Tensor:
        return smooth_noise(depth.shape, wavelength, rng)

    def within(field: Tensor) -> Tensor:
        return torch.sigmoid(field * sharpness)

    sharpness = rng.uniform(2, 4.5)
    edge = depth + noise(7) * rng.uniform(0.1, 0.6) + rng.normal(0, 0.3)
    tissue = name.casefold() if rng.random() < 0.85 else rng.choice(["bone", "lung", "soft"])
    if rng.random() < 0.6:  # Muscles and vessels in fat, as in the neck and the orbit.
        muscle = within(noise(rng.uniform(7, 20)) * 4 + rng.normal(1.5, 1.5))
        marbled = _FAT_HU + muscle * (_MUSCLE_HU - _FAT_HU) + noise(5) * 8
        background = torch.lerp(
            background, marbled, within(edge + rng.uniform(6, 25) + noise(20) * 5)
        )

    if "bone" in tissue:
        background = torch.lerp(background, background.clamp(-120, 120), within(edge + 5))
        marrow = within(edge - rng.uniform(1.3, 4) - noise(10) * 0.8)
        cortex_hu = rng.uniform(700, 1600) * (1 + 0.15 * noise(15))
        organ = torch.lerp(cortex_hu, rng.uniform(80, 600) + noise(4) * 110, marrow)
        # Teeth and other bones are as bright, lie close, and are not the structure.
        others = within((noise(rng.uniform(5, 14)) - rng.uniform(1.0, 2.5)) * 5)
        others *= within(-edge - rng.uniform(-1, 4))
        background = torch.lerp(background.clamp(min=rng.choice([-1000, -120])), cortex_hu, others)
    elif "lung" in tissue:
        organ = rng.uniform(-950, -600) + (noise(3) - 1.3).clamp(min=0) * 600
    else:
        mean_hu = rng.normal(30, 30) - 40 * ("parotid" in tissue)
        organ = mean_hu + noise(rng.uniform(3, 12)) * rng.uniform(2, 16)
        beside = within(edge + rng.uniform(3, 12) + noise(12) * 3)
        same = torch.sigmoid(noise(rng.uniform(12, 30)) * 4 + rng.normal(-0.5, 3))
        background = torch.lerp(background, organ + rng.normal(0, 12), same * beside)
        plane = within(edge + (noise(14) + rng.normal(0, 0.8)) * 1.5)
        background = torch.lerp(background, organ - rng.uniform(10, 130), plane)
    return torch.lerp(background, organ, within(edge))
