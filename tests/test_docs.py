"""What the pages point to is there: files, headings, commands and their options."""

import importlib.util
import re
from pathlib import Path

import pytest

from aiace_node.cli.main import COMMANDS

ROOT = Path(__file__).parent.parent
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("*.md"), *DOCS, *ROOT.glob("model_store/*/*.md")]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def code(page):
    """The lines of its code blocks, and what stands between backticks."""
    pieces = page.read_text().split("```")
    prose, fenced = "\n".join(pieces[::2]), "\n".join(pieces[1::2])
    indented = re.findall(r"^ {4}(.*)", prose, re.MULTILINE)
    inline = [" ".join(text.split()) for text in re.findall(r"`([^`]+)`", prose)]
    return [line.partition("#")[0].strip() for line in (*fenced.splitlines(), *indented, *inline)]


def calls(page):
    """The words after each `aiace-node` that starts a command."""
    found = (re.match(r"(?:\$ |sudo )*aiace-node (.+)", line) for line in code(page))
    return [match[1].split() for match in found if match]


@each_page
def test_links_lead_somewhere(page):
    def exists(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not exists(link)] == []


@each_page
def test_commands_exist_and_take_those_options(page, cli):
    for words in calls(page):
        command = [word for word in words[:1] if word[0].isalpha()]
        usage = cli(*command, "--help")
        if command and "Commands:" in usage.out and words[1:] and words[1][0].isalpha():
            usage = cli(*words[:2], "--help")
        assert usage.code == 0, words
        named, known = (set(re.findall(r"--[\w-]+", text)) for text in (" ".join(words), usage.out))
        assert named <= known, words


@each_page
def test_modules_and_make_targets_exist(page):
    text = "\n".join(code(page))
    for module in re.findall(r"python3? -m ([a-z_.0-9]+)(?![\w.])", text):
        assert importlib.util.find_spec(module), module
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"\bmake ([a-z-]+)", text)) <= set(targets)


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS} <= set(links(ROOT / "README.md"))


def test_every_command_is_on_a_page():
    assert set(COMMANDS) <= {words[0] for page in PAGES for words in calls(page)}


def test_the_architecture_page_has_every_package():
    packages = {path.parent.name for path in ROOT.glob("aiace_node/*/__init__.py")}
    assert packages <= set(code(ROOT / "docs" / "architecture.md"))
