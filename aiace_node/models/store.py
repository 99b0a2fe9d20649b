"""Model folders: a manifest, safetensors weights and a model card each."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from aiace_node.errors import InputError
from aiace_node.models.manifest import EXTERNAL, AnyManifest, EditorManifest, SegmentationManifest
from aiace_node.resources import bundled

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
CARD = "MODEL_CARD.md"

_MANIFEST_TYPE: TypeAdapter[AnyManifest] = TypeAdapter(AnyManifest)


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    manifest: AnyManifest

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def kind(self) -> str:
        return "editor" if isinstance(self.manifest, EditorManifest) else "segmentation"

    @property
    def structure_names(self) -> list[str]:
        if isinstance(self.manifest, EditorManifest):
            return []
        return [EXTERNAL, *(label.name for label in self.manifest.labels)]

    @property
    def trained_on(self) -> tuple[str, ...]:
        return self.manifest.trained_on if isinstance(self.manifest, SegmentationManifest) else ()

    def read_weights(self) -> bytes:
        path = self.folder / WEIGHTS
        try:
            weights = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; copy the model again") from error
        if hashlib.sha256(weights).hexdigest() != self.manifest.sha256:
            raise InputError(f"{path}: its checksum is not the manifest's; copy the model again")
        return weights


@dataclass(frozen=True)
class ModelStore:
    """The bundled models, and a department's own, which win where the names are the same."""

    extra_dir: Path | None = None

    def names(self) -> list[str]:
        return sorted(self._folders())

    def get(self, name: str) -> StoredModel:
        folders = self._folders()
        if name not in folders:
            raise InputError(
                f"there is no model {name!r}; choose from {', '.join(sorted(folders))}"
            )
        return read_model(folders[name])

    def _folders(self) -> dict[str, Path]:
        roots = [root for root in (bundled("model_store"), self.extra_dir) if root]
        return {p.parent.name: p.parent for root in roots for p in root.glob(f"*/{MANIFEST}")}


def read_model(folder: Path) -> StoredModel:
    path = folder / MANIFEST
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return StoredModel(folder.resolve(), _MANIFEST_TYPE.validate_json(text))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(part) for part in fault["loc"][1:])
        raise InputError(": ".join(filter(None, [str(path), key, fault["msg"]]))) from error


def write_model(folder: Path, manifest: AnyManifest, weights: bytes, card: str) -> StoredModel:
    """Write a model. A card that is already there has been edited by someone, and stays."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = manifest.model_copy(update={"sha256": hashlib.sha256(weights).hexdigest()})
    (folder / WEIGHTS).write_bytes(weights)
    if not (folder / CARD).exists():
        (folder / CARD).write_text(card, encoding="utf-8")
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return StoredModel(folder, manifest)
