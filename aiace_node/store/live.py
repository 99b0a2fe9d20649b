"""The last good settings, rules and models, kept up with their files.

The files are polled. Notifications would miss a share, a swapped link and an editor's rename.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from aiace_node.errors import InputError
from aiace_node.models.store import MANIFEST, WEIGHTS, ModelStore, StoredModel
from aiace_node.routing.rules import Rule, load_rules, model_names
from aiace_node.settings import RESTART_KEYS, Settings, load_settings
from aiace_node.toml_file import SettingsError

LOOK_SECONDS = 1.0

T = TypeVar("T", bound=BaseModel)


class Notice(NamedTuple):
    kind: str
    message: str


class LiveSettings:
    """Raises `InputError` if the files are not good to begin with."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = self._written = load_settings(path)
        self._seen = self._signature()
        self._read: object = None  # They may have changed between loading and looking.
        self._looked_at_s = time.monotonic()
        self.rules, self.models = self._rules_and_models(self.settings)
        self.is_refused = False

    def look(self, at_once: bool = False) -> Notice | None:
        """Take over what has changed, once two looks in a row have found the files the same.

        So a file is not read while it is being saved. Call it as often as you like.
        """
        if not at_once and time.monotonic() - self._looked_at_s < LOOK_SECONDS:
            return None
        self._looked_at_s = time.monotonic()
        before, self._seen = self._seen, self._signature()
        if not at_once and (self._seen != before or self._seen == self._read):
            return None
        self._read = self._seen
        try:
            notice = self._reload()
            self.is_refused = False
        except InputError as error:
            message = f"The change was refused; the last good settings stay in force.\n{error}"
            notice, self.is_refused = Notice("settings_refused", message), True
        return notice

    def _reload(self) -> Notice | None:
        written_before, self._written = self._written, load_settings(self.path)
        waiting = [k for k in RESTART_KEYS if _at(self._written, k) != _at(self.settings, k)]
        settings = self._written
        for key in waiting:
            settings = _with(settings, key, _at(self.settings, key))
        url = settings.database_url and settings.database_url.get_secret_value()
        try:  # The mixture of old and new must pass the checks that span keys, too.
            Settings.model_validate(dict(settings) | {"database_url": url})
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SettingsError(f"{self.path}: {cause}, until the node restarts") from None
        rules, models = self._rules_and_models(settings)
        renewed = [name for name, model in models.items() if self.models.get(name) != model]
        for name in renewed:
            models[name].read_weights()

        changed = [key for key, value in settings if value != getattr(self.settings, key)]
        changed += ["the rules"] * (rules != self.rules)
        changed += [f"model {name} {models[name].version}" for name in renewed]
        self.settings, self.rules, self.models = settings, rules, models
        if not (changed or self.is_refused or self._written != written_before):
            return None
        lines = [f"New settings are in force: {', '.join(changed) or 'the same as before'}."]
        lines += [f"{self.path}: {key}: takes effect only after a restart" for key in waiting]
        return Notice("restart_needed" if waiting else "settings", "\n".join(lines))

    def _rules_and_models(self, settings: Settings) -> tuple[list[Rule], dict[str, StoredModel]]:
        store, editor = ModelStore(settings.models_dir), settings.http.editor_model
        rules = load_rules(settings.rules_dir, settings.destinations, store)
        try:
            if store.get(editor).kind != "editor":
                raise InputError(f"{editor} is a segmentation model; choose a click editor")
        except InputError as error:
            raise SettingsError(f"{self.path}: http.editor_model: {error}") from None
        names = [editor, *model_names(rules)]
        return rules, {name: store.get(name) for name in names}

    def _signature(self) -> dict[Path, tuple[int, int, int]]:
        found = {}
        for path in self._files():
            with suppress(OSError):
                status = path.stat()
                found[path] = status.st_ino, status.st_size, status.st_ctime_ns
        return found

    def _files(self) -> Iterator[Path]:
        """In the folders that the file names, refused or not: that is where a mistake is mended."""
        yield self.path
        with suppress(OSError):
            yield from self._written.rules_dir.glob("[!.]*.[tT][oO][mM][lL]")
        with suppress(OSError):
            for model in self._written.models_dir.iterdir() if self._written.models_dir else ():
                yield from (model / MANIFEST, model / WEIGHTS)


def _at(settings: Settings, key: str) -> object:
    return reduce(getattr, key.split("."), settings)


def _with(table: T, key: str, value: object) -> T:
    first, _, rest = key.partition(".")
    return table.model_copy(
        update={first: _with(getattr(table, first), rest, value) if rest else value}
    )
