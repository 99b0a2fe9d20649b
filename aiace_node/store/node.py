"""What a process needs to act on series: the store, and the settings and rules in force."""

from dataclasses import dataclass
from pathlib import Path

from aiace_node.models.store import ModelStore
from aiace_node.routing.rules import Rule, load_rules
from aiace_node.settings import Settings, load_settings
from aiace_node.store.database import Store, open_store


@dataclass
class Node:
    """Read `settings` and `rules` from here each time they are needed, and keep no copy."""

    store: Store
    settings: Settings
    rules: list[Rule]

    @property
    def models(self) -> ModelStore:
        return ModelStore(self.settings.models_dir)


def open_node(settings_path: Path) -> Node:
    settings = load_settings(settings_path)
    rules = load_rules(settings.rules_dir, settings.destinations, ModelStore(settings.models_dir))
    return Node(open_store(settings), settings, rules)
