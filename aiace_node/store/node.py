"""What a process needs to act on series: the store, and the settings and rules in force."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aiace_node.models.store import ModelStore, StoredModel
from aiace_node.routing.rules import Rule, load_rules
from aiace_node.settings import Settings, load_settings
from aiace_node.store.database import Store, open_store


@dataclass(frozen=True)
class _CheckedModels(ModelStore):
    checked: Mapping[str, StoredModel] = field(default_factory=dict)

    def get(self, name: str) -> StoredModel:
        return self.checked.get(name) or super().get(name)


@dataclass
class Node:
    """Read `settings` and `rules` from here each time they are needed, and keep no copy."""

    store: Store
    settings: Settings
    rules: list[Rule]
    checked_models: Mapping[str, StoredModel] = field(default_factory=dict, kw_only=True)
    """The versions that the rules were checked against, whatever has become of the folder since."""
    followers: list[Callable[[], None]] = field(default_factory=list, kw_only=True)
    """Called after each change of the settings."""
    change_is_refused: bool = field(default=False, kw_only=True)

    @property
    def models(self) -> ModelStore:
        return _CheckedModels(self.settings.models_dir, self.checked_models)


def open_node(settings_path: Path) -> Node:
    settings = load_settings(settings_path)
    rules = load_rules(settings.rules_dir, settings.destinations, ModelStore(settings.models_dir))
    return Node(open_store(settings), settings, rules)
