"""The models that draw one structure set together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from aiace_node.models.manifest import EXTERNAL
from aiace_node.models.store import StoredModel


@dataclass(frozen=True)
class Lineup:
    models: Sequence[StoredModel]

    @property
    def name(self) -> str:
        return "+".join(model.name for model in self.models)

    @property
    def version(self) -> str:
        return "+".join(model.version for model in self.models)

    @property
    def structure_names(self) -> list[str]:
        """External, then each model's organs; `model/name` where several use the name."""
        organs = [(m.name, organ) for m in self.models for organ in m.structure_names[1:]]
        uses = Counter(organ.lower() for _, organ in organs)
        return [
            EXTERNAL,
            *(f"{m}/{name}" if uses[name.lower()] > 1 else name for m, name in organs),
        ]


def unqualified(name: str) -> str:
    return name.rpartition("/")[2]
