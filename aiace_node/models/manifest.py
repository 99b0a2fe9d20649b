"""manifest.json: all that the node must know to run a model's weights."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

EXTERNAL = "External"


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
    axis: Literal["x", "y", "z"]


class _Manifest(_Part):
    format: Literal[1] = 1
    version: str
    sha256: str = ""
    """Of weights.safetensors."""
    widths: tuple[PositiveInt, ...] = Field(min_length=2)
    """The U-Net's channels, finest level first."""
    windows_hu: tuple[tuple[float, float], ...] = Field(min_length=1)
    """Normalisation: one input channel per window, running from 0 to 1 across it."""


class SegmentationManifest(_Manifest):
    kind: Literal["segmentation"] = "segmentation"
    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """x, y, z."""
    labels: tuple[Label, ...] = Field(min_length=1)
    relations: tuple[Relation, ...] = ()
    trained_on: tuple[str, ...] = ()
    """A short digest of each training patient, so that comparisons can leave them out."""


class EditorManifest(_Manifest):
    kind: Literal["editor"] = "editor"
    window_pixels: PositiveInt


Manifest = Annotated[SegmentationManifest | EditorManifest, Field(discriminator="kind")]
