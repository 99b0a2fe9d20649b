"""Rule files: reading them, and checking that what they name exists."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from aiace_node.errors import InputError
from aiace_node.models.lineup import Lineup
from aiace_node.models.store import ModelStore
from aiace_node.routing.patterns import Conditions
from aiace_node.routing.template import Template, template_mistakes
from aiace_node.toml_file import ONE_OR_MORE, SettingsError, Table, load_toml, suggest

_WITHOUT_REPEATS = AfterValidator(lambda names: tuple(dict.fromkeys(names)))


class Rule(Table):
    """Round-trips through JSON, so that a job can keep the rule that it ran with."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    """The file's name without `.toml`."""
    models: Annotated[
        tuple[str, ...], ONE_OR_MORE, Field(min_length=1, alias="model"), _WITHOUT_REPEATS
    ]
    send_to: Annotated[tuple[str, ...], ONE_OR_MORE, Field(min_length=1), _WITHOUT_REPEATS]
    order: Annotated[int, Field(strict=True)] = 100
    """Lower is tried first; equal orders go by name."""
    urgent: bool = False
    """Its jobs go ahead of those that are waiting."""
    keep_back: bool = False
    """Results wait until someone releases them."""
    allow_uneven_spacing: bool = False
    match: Annotated[Conditions, Field(min_length=1)]
    exclude: Conditions = Field(default_factory=dict)
    structures: Template = Field(default_factory=dict)

    @property
    def summary(self) -> str:
        waiting = ", once released" if self.keep_back else ""
        return f"model {'+'.join(self.models)}, sent to {', '.join(self.send_to)}{waiting}"

    def lineup(self, store: ModelStore) -> Lineup:
        return Lineup([store.get(name) for name in self.models])


def load_rules(
    folder: Path, destinations: Collection[str] | None = None, models: ModelStore | None = None
) -> list[Rule]:
    """The rules in the order in which they are tried.

    Where `destinations` and `models` are given, the rules may name only those. One error lists the
    mistakes of all files.
    """
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise SettingsError(f"{folder}: cannot read the rules folder: {error.strerror}") from None
    rules: list[Rule] = []
    mistakes: list[str] = []
    for path in paths:
        # Editors and macOS leave hidden files with the same ending.
        if path.suffix.lower() != ".toml" or path.name.startswith("."):
            continue
        try:
            rules.append(load_toml(path, Rule, name=path.stem))
        except SettingsError as error:
            mistakes.append(str(error))
        else:
            mistakes += [f"{path}: {m}" for m in _unknown_names(rules[-1], destinations, models)]
    if mistakes:
        raise SettingsError("\n".join(mistakes))
    return sorted(rules, key=lambda rule: (rule.order, rule.name))


def model_names(rules: Iterable[Rule]) -> list[str]:
    """The models that any of them runs, each once."""
    return list(dict.fromkeys(name for rule in rules for name in rule.models))


def _unknown_names(
    rule: Rule, destinations: Collection[str] | None, models: ModelStore | None
) -> Iterator[str]:
    for name in rule.send_to:
        if destinations is not None and name not in destinations:
            hint = suggest(name, destinations)
            yield f"send_to: the settings have no destination {name!r}; {hint}"
    if models is not None:
        try:
            lineup = rule.lineup(models)
        except InputError as error:
            yield f"model: {error}"
            return
        if editors := [model.name for model in lineup.models if model.kind != "segmentation"]:
            yield f"model: {editors[0]!r} edits contours; name a segmentation model"
        else:
            yield from template_mistakes(rule.structures, lineup.structure_names)
