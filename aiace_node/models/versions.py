"""Promoting a model, and undoing that.

`models_dir/NAME` is a link to `.versions/NAME/N/NAME`. Swapping a link is atomic, and a version's
files never change, so a job runs on the old model or the new one and never on a mixture.
"""

import shutil
from pathlib import Path

from aiace_node.errors import InputError
from aiace_node.models.store import StoredModel

_UNDONE = "undone"


def promote(models_dir: Path, name: str, candidate: StoredModel) -> None:
    candidate.read_weights()
    link, history = models_dir / name, models_dir / ".versions" / name
    earlier = _new_place(history) if link.exists() and not _standing(history) else None
    place = _new_place(history)
    partial = place.with_name(".partial")
    shutil.copytree(candidate.folder, partial, copy_function=shutil.copyfile)
    partial.rename(place)
    if earlier:  # It was put there by hand or by an import; undoing must bring it back.
        link.rename(earlier)
    _point(link, place)


def undo(models_dir: Path, name: str) -> None:
    """Back to the version before; from the first, to the bundled model of that name, if any."""
    link, standing = models_dir / name, _standing(models_dir / ".versions" / name)
    if not standing:
        raise InputError(f"{name} was not promoted, so there is nothing to undo")
    if len(standing) > 1:
        _point(link, standing[-2])
    else:
        link.unlink()
    (standing[-1].parent / _UNDONE).touch()


def _standing(history: Path) -> list[Path]:
    """The versions that were promoted and not undone, oldest first."""
    places = sorted(history.glob(f"*/{history.name}"))
    return [place for place in places if not (place.parent / _UNDONE).exists()]


def _new_place(history: Path) -> Path:
    number = max((int(folder.name) for folder in history.glob("[0-9]*")), default=0) + 1
    (history / f"{number:04}").mkdir(parents=True)
    return history / f"{number:04}" / history.name


def _point(link: Path, place: Path) -> None:
    new = place.with_name(".link")
    new.unlink(missing_ok=True)
    new.symlink_to(place.relative_to(link.parent))
    new.replace(link)
