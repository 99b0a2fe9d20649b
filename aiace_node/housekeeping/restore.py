"""Putting a backup in place of all that the node holds."""

from pathlib import Path

import sqlalchemy as sa

from aiace_node.errors import InputError
from aiace_node.settings import Settings
from aiace_node.store import backup, dump, pause, presence, spool
from aiace_node.store.backup import Contents, Entry
from aiace_node.store.database import Store, open_store, require_known
from aiace_node.store.events import record_event
from aiace_node.store.privacy import keep_private
from aiace_node.store.tables import now
from aiace_node.store.tokens import Token


def verify(folder: Path) -> Contents:
    """Reads all of it. Raises `InputError` unless this release could restore it."""
    contents = backup.read_contents(folder)
    require_known(contents.revisions, str(folder))
    entries = {dump.NAMES[contents.dialect]: contents.database, **contents.files}
    if bad := [name for name, entry in entries.items() if not _is_intact(folder / name, entry)]:
        raise InputError(f"{folder}: {len(bad)} file(s) are missing or damaged, such as {bad[0]}")
    return contents


def restore(settings: Settings, folder: Path, contents: Contents, actor: str) -> Path | None:
    """A running node pauses meanwhile. Returns where what it held before has been kept."""
    data_dir = settings.data_dir
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    keep_private(data_dir)
    # Not opened: what is there may be damaged, or of a later release.
    store = Store(data_dir, settings.database_url)
    if store.engine.name != contents.dialect:
        raise InputError(
            f"{folder} is a backup of {contents.dialect}, but the settings name {store.engine.name}"
        )
    with pause.paused(data_dir):
        with presence.exclusive(data_dir, "migration"):
            kept, revoked = _set_aside(store)
            with presence.exclusive(data_dir, backup.FILES_LOCK):
                _put_back(store, folder, contents, has_copy=revoked is not None)
        store.engine.dispose()
        store = open_store(settings)
        with store.write() as session:
            # Going back in time must not let anybody back in.
            still_open = Token.digest.in_(revoked or ()), Token.revoked_at.is_(None)
            session.execute(sa.update(Token).where(*still_open).values(revoked_at=now()))
            made = f"{contents.made_at.astimezone():%Y-%m-%d %H:%M}"
            record_event(session, "restored", None, f"The backup of {made} was restored.", actor)
    return kept


def _set_aside(store: Store) -> tuple[Path | None, list[str] | None]:
    """The copy, and the revoked tokens; None for those if there is no database to be read."""
    try:
        if not sa.inspect(store.engine).has_table(Token.__tablename__):
            return None, None
        with store.read() as session:
            revoked = session.scalars(sa.select(Token.digest).where(Token.revoked_at.is_not(None)))
            digests = list(revoked)
        return backup.make_safety_copy(store.engine, store.data_dir, "restore"), digests
    except sa.exc.DatabaseError as error:
        # A full disk or an absent server is no sign of damage.
        if store.engine.name != "sqlite" or isinstance(error, sa.exc.OperationalError):
            raise InputError(f"cannot set the present database aside: {error.orig}") from None
    store.engine.dispose()
    kept = store.path(backup.SAFETY_COPIES) / backup.dated_name("-before-restore-damaged")
    spool.make_folder(kept)
    for path in store.data_dir.glob("node.sqlite*"):
        path.rename(kept / path.name)
    return kept, None


def _put_back(store: Store, folder: Path, contents: Contents, has_copy: bool) -> None:
    """In an order that leaves a whole node, the old or the restored one, if it is cut short."""
    for name, entry in contents.files.items():
        if not _is_intact(target := store.path(name), entry):
            spool.make_folder(target.parent)
            target.unlink(missing_ok=True)
            spool.write_new(target, (folder / name).read_bytes())
    dump.load(store.engine, folder / dump.NAMES[contents.dialect])
    if has_copy:
        for name in set(backup.stored_files(store.data_dir)) - set(contents.files):
            store.path(name).unlink()


def _is_intact(path: Path, entry: Entry) -> bool:
    try:
        return backup.entry_of(path) == entry if entry.sha256 else path.stat().st_size == entry.size
    except OSError:
        return False
