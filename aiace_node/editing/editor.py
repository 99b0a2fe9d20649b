"""The click editor."""

from collections.abc import Sequence

import numpy as np

from aiace_node.editing.plane import ReadSlice
from aiace_node.editing.request import Click, Spread
from aiace_node.editing.steps import edit_steps
from aiace_node.editing.window import View
from aiace_node.errors import InputError
from aiace_node.geometry.distance import Field
from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import EditorManifest
from aiace_node.models.store import StoredModel


class Editor:
    """Holds no state between edits, so threads can share it."""

    def __init__(self, model: StoredModel) -> None:
        if not isinstance(model.manifest, EditorManifest):
            raise InputError(f"{model.name} is a segmentation model; choose a click editor")
        self.version = model.version
        self._manifest = model.manifest
        self._engine = Engine(model)
        self.device_name = self._engine.device.name
        # The first pass at each size of window loads kernels; nobody's click should wait for that.
        grid = Grid((-100, -100), (1, 1), 200, 200, np.zeros(1))
        for side_mm in (10, 60, 120):
            square = side_mm * np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
            click = Click((0.4 * side_mm, 0, 0))
            self.edit(grid, lambda _: np.zeros((200, 200), np.int16), {0: [square]}, [click])

    def edit(
        self,
        grid: Grid,
        read_slice: ReadSlice,
        contours: Contours,
        clicks: Sequence[Click],
        new_clicks: int = 1,
        spread: Spread | None = None,
    ) -> dict[float, list[Polygon]]:
        """The clicked slice and any others that changed, by z."""
        steps = edit_steps(self._manifest, grid, read_slice, contours, clicks, new_clicks, spread)
        try:
            view = next(steps)
            while True:
                view = steps.send(self._ask(view))
        except StopIteration as end:
            changed: dict[float, list[Polygon]] = end.value
        return changed

    def _ask(self, view: View) -> Field:
        return self._engine.run(view.inputs[None])[0, 0].float().cpu().numpy()
