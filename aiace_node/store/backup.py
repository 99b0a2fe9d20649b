"""A backup: a folder with the database, the stored files, and a list by which to check them.

A file is on disk before its row, never changes, and is not deleted during a backup. So the files
that are there after the database has been dumped are all that the dump refers to.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext
from pydantic import BaseModel, Field, ValidationError

from aiace_node import __version__
from aiace_node.errors import InputError
from aiace_node.store import dump, presence, spool
from aiace_node.store.tables import now

FOLDERS = "spool", "results", "qa"
FILES_LOCK = "files"
CONTENTS = "backup.json"
SAFETY_COPIES = "backups"
"""In the data folder: what the node saved by itself, before a migration or a restore."""

_StoredPath = Annotated[str, Field(pattern=rf"^({'|'.join(FOLDERS)})(/[^/.][^/]*)+$")]


class Entry(NamedTuple):
    size: int
    sha256: str
    """Empty in a safety copy, whose files are links to the live ones."""


class Contents(BaseModel):
    format: Literal[1] = 1
    release: str
    made_at: datetime
    dialect: Literal["sqlite", "postgresql"]
    revisions: tuple[str, ...]
    database: Entry
    files: dict[_StoredPath, Entry]


def stored_files(data_dir: Path) -> Iterator[str]:
    for folder in FOLDERS:
        for path in (data_dir / folder).rglob("*"):
            if "/." not in (name := str(path.relative_to(data_dir))) and path.is_file():
                yield name


def entry_of(path: Path) -> Entry:
    with path.open("rb") as file:
        return Entry(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


def read_contents(folder: Path) -> Contents:
    try:
        return Contents.model_validate_json((folder / CONTENTS).read_bytes())
    except OSError as error:
        dated = [path.parent for path in sorted(folder.glob(f"[!.]*/{CONTENTS}"))]
        hint = f"; the newest in it is {dated[-1]}" if dated else ""
        raise InputError(f"{folder} is not a backup ({CONTENTS}: {error.strerror}){hint}") from None
    except ValidationError:
        raise InputError(f"{folder / CONTENTS} is damaged, or of a later release") from None


def make_backup(
    engine: sa.Engine, data_dir: Path, parent: Path, extras: Mapping[str, Path]
) -> Path:
    """A new folder in `parent`, with `extras` in its `site`. Files that the previous backup there
    has are shared with it by hard links, so each backup is whole, but costs only what is new."""
    earlier = sorted(parent.glob(f"[0-9]*/{CONTENTS}"))
    known: dict[str, Entry] = {}
    with suppress(InputError):
        known = read_contents(earlier[-1].parent).files if earlier else {}

    def keep(name: str, target: Path) -> Entry:
        with suppress(OSError):  # Not every share has links.
            if name in known and (earlier[-1].parent / name).stat().st_size == known[name].size:
                target.hardlink_to(earlier[-1].parent / name)
                return known[name]
        data = (data_dir / name).read_bytes()
        spool.write_new(target, data)
        return Entry(len(data), hashlib.sha256(data).hexdigest())

    return _write(engine, data_dir, parent, "", keep, extras)


def make_safety_copy(engine: sa.Engine, data_dir: Path, occasion: str) -> Path:
    """A backup inside the data folder. It is quick and small, as no image is read or copied."""

    def keep(name: str, target: Path) -> Entry:
        try:
            target.hardlink_to(data_dir / name)
        except OSError:
            spool.write_new(target, (data_dir / name).read_bytes())
        return Entry(target.stat().st_size, "")

    return _write(engine, data_dir, data_dir / SAFETY_COPIES, f"-before-{occasion}", keep, {})


def dated_name(suffix: str) -> str:
    return f"{now():%Y-%m-%dT%H%M%S.%fZ}{suffix}"


def _write(
    engine: sa.Engine,
    data_dir: Path,
    parent: Path,
    suffix: str,
    keep: Callable[[str, Path], Entry],
    extras: Mapping[str, Path],
) -> Path:
    partial = parent / ".partial"
    try:
        # Not its parents: under a share that is not mounted, it would land on the local disk.
        parent.mkdir(mode=0o700, exist_ok=True)
        with presence.exclusive(data_dir, FILES_LOCK):
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(mode=0o700)
            try:
                _fill(engine, data_dir, partial, keep, extras)
                return partial.rename(parent / dated_name(suffix))
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{parent}: cannot write a backup: {error.strerror or error}") from error


def _fill(
    engine: sa.Engine,
    data_dir: Path,
    folder: Path,
    keep: Callable[[str, Path], Entry],
    extras: Mapping[str, Path],
) -> None:
    made_at, database = now(), folder / dump.NAMES[engine.name]
    with engine.connect() as connection:
        revisions = MigrationContext.configure(connection).get_current_heads()
    dump.dump(engine, database)
    spool.sync(database)
    files = {}
    for name in list(stored_files(data_dir)):
        spool.make_folder((folder / name).parent)
        with suppress(FileNotFoundError):  # A repeated image, which got no row.
            files[name] = keep(name, folder / name)
    for name, source in extras.items():
        spool.make_folder((folder / "site" / name).parent)
        if source.is_dir():
            shutil.copytree(source, folder / "site" / name, symlinks=True)
        else:
            shutil.copyfile(source, folder / "site" / name)
    contents = Contents(
        release=__version__,
        made_at=made_at,
        dialect=engine.name,  # type: ignore[arg-type]
        revisions=revisions,
        database=entry_of(database),
        files=files,
    )
    spool.write_new(folder / CONTENTS, contents.model_dump_json().encode())
