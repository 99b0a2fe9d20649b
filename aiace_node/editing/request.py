"""What a caller says to the editor, and how it refuses."""

from dataclasses import dataclass
from typing import Literal

from aiace_node.errors import InputError

Kind = Literal["boundary", "inside", "outside"]


@dataclass(frozen=True)
class Click:
    point_mm: tuple[float, float, float]
    kind: Kind = "boundary"


@dataclass(frozen=True)
class Spread:
    """Lets an edit carry to the neighbouring slices within a range, except the locked ones."""

    z_range_mm: tuple[float, float]
    locked_z_mm: tuple[float, ...] = ()


class EditError(InputError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field
