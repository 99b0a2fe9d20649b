"""Reading a TOML file into a pydantic model, with mistakes reported by file, key and cause."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from aiace_node.errors import InputError


class SettingsError(InputError):
    """A mistake in a settings or rule file. Each line of the message is `file: key: cause`."""


class Table(BaseModel):
    """A TOML table. A misspelt key would silently leave a default in force, so it is an error."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_default=True, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(table, dict) and (unknown := [key for key in table if key not in known]):
            raise ValidationError.from_exception_data(
                cls.__name__,
                [
                    {
                        "type": "value_error",
                        "loc": (key,),
                        "input": table[key],
                        "ctx": {"error": f"unknown key; {suggest(key, known)}"},
                    }
                    for key in unknown
                ],
            )
        return table


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message about a name that does not exist."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.75):
        return f"did you mean {by_lower_case[close[0]]}?"
    if len(by_lower_case) > 30:
        return "check its spelling"
    return f"choose from {', '.join(by_lower_case.values())}" if by_lower_case else "there are none"


def from_the_files_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return (folder / path.expanduser()).absolute()


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty; give a path")
    return value


LocalPath = Annotated[
    Path,
    BeforeValidator(_not_blank),
    AfterValidator(from_the_files_folder),
    AfterValidator(lambda path: path.resolve()),
]
"""A path that, if relative, starts at the folder of the file that names it."""

ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets a list of one be written without its brackets."""

T = TypeVar("T", bound=BaseModel)


def load_toml(path: Path, model: type[T], **given: Any) -> T:
    """`given` are fields that the caller supplies and the file may not."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: is not UTF-8 text; save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: is not valid TOML: {error}") from None
    if not table:
        raise SettingsError(f"{path}: is empty")
    for key in given.keys() & table.keys():
        raise SettingsError(f"{path}: {key}: unknown key; remove it")
    try:
        return model.model_validate(table | given, context={"folder": path.parent})
    except ValidationError as error:
        lines = (f"{path}: {_describe(mistake)}" for mistake in error.errors())
        raise SettingsError("\n".join(lines)) from None


_CAUSES = {
    "missing": "is required",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "tuple_type": "should be a list, in square brackets",
    "model_type": "should be a table, under its own [heading]",
    "dict_type": "should be a table, under its own [heading]",
    "path_type": "should be a path, in quotes",
}


def _describe(mistake: ErrorDetails) -> str:
    key = ".".join(part for part in mistake["loc"] if isinstance(part, str) and part != "[key]")
    if mistake["type"] == "value_error":
        cause = str(mistake["ctx"]["error"])
    elif mistake["type"] in _CAUSES:
        cause = _CAUSES[mistake["type"]]
    else:
        cause = f"{mistake['msg'].removeprefix('Input ')}, not {mistake['input']!r}"
    return f"{key}: {cause}" if key else cause
