"""manifest.json: all that the node must know to run a model's weights."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

Axis = Literal["x", "y", "z"]

EXTERNAL = "External"
AXIS_OF = {"S": 0, "I": 0, "P": 1, "A": 1, "L": 2, "R": 2}
"""The axis of our images that runs to or from each side of the patient."""


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Label(_Part):
    """One output channel of a segmentation network."""

    name: str
    volume_cc: tuple[float, float]
    """The 5th and 95th percentiles of the training contours."""
    pieces: PositiveInt = 1
    """How many separate 3D pieces the organ usually has."""
    edge_hu: float | None = None
    """For bone: near the network's outline, the edge is where the CT crosses this value."""


class Relation(_Part):
    """`first`'s centre has a smaller coordinate than `second`'s in any real patient."""

    first: str
    second: str
    axis: Axis


class _Manifest(_Part):
    format: Literal[1] = 1
    version: str
    sha256: str = ""
    """Of weights.safetensors."""


class _UNetManifest(_Manifest):
    widths: tuple[PositiveInt, ...] = Field(min_length=2)
    """The U-Net's channels, finest level first."""
    windows_hu: tuple[tuple[float, float], ...] = Field(min_length=1)
    """Normalisation: one input channel per window, running from 0 to 1 across it."""


class SegmentationManifest(_UNetManifest):
    kind: Literal["segmentation"] = "segmentation"
    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """x, y, z."""
    labels: tuple[Label, ...] = Field(min_length=1)
    relations: tuple[Relation, ...] = ()
    trained_on: tuple[str, ...] = ()
    """A short digest of each training patient, so that comparisons can leave them out."""


class EditorManifest(_UNetManifest):
    kind: Literal["editor"] = "editor"
    window_pixels: PositiveInt


_Size = tuple[PositiveInt, PositiveInt, PositiveInt]


class Architecture(_Part):
    """An nnU-Net's layers, stage by stage."""

    network: Literal["PlainConvUNet", "ResidualEncoderUNet"]
    features: tuple[PositiveInt, ...] = Field(min_length=2)
    kernel_sizes: tuple[_Size, ...]
    strides: tuple[_Size, ...]
    encoder_blocks: tuple[PositiveInt, ...]
    decoder_blocks: tuple[PositiveInt, ...]


class Normalisation(_Part):
    clip_hu: tuple[float, float]
    mean_hu: float
    deviation_hu: float


class Resampling(_Part):
    """The arguments of nnU-Net's resample_data_or_seg_to_shape."""

    order: Literal[0, 1, 3]
    order_z: Literal[0, 1]
    force_separate_z: bool | None


class LabelValues(_Part):
    name: str
    values: tuple[PositiveInt, ...]


class NnUNetManifest(_Manifest):
    """An imported nnU-Net. Whatever is given per axis is in the order of the network's arrays."""

    kind: Literal["nnunet"] = "nnunet"
    source: str
    architecture: Architecture
    folds: PositiveInt
    axes: str
    """The side of the patient that each axis runs towards. Our own images are SPL."""
    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    normalisation: Normalisation | None
    """None: by each scan's own mean and deviation."""
    image_resampling: Resampling
    logit_resampling: Resampling
    patch_size: _Size
    step: float = Field(ge=0.1, le=1)
    """Between windows, as a share of their size."""
    mirror_axes: tuple[Literal[0, 1, 2], ...]
    outputs: PositiveInt
    region_values: tuple[PositiveInt, ...] | None
    """The label value that each output paints, in turn. None: the largest output is the value."""
    labels: tuple[LabelValues, ...] = Field(min_length=1)
    relations: tuple[Relation, ...] = ()

    @model_validator(mode="after")
    def _three_axes(self) -> Self:
        if sorted(AXIS_OF.get(side, -1) for side in self.axes) != [0, 1, 2]:
            raise ValueError("axes must have one each of L or R, P or A, and S or I")
        return self


Manifest = SegmentationManifest | EditorManifest
"""Of a model that can be trained here."""
AnyManifest = Annotated[Manifest | NnUNetManifest, Field(discriminator="kind")]
