"""The two sides of a rule's condition: which attribute it reads, and what text it accepts."""

import fnmatch
import re
from typing import Annotated

from pydantic import AfterValidator, Field
from pydicom.datadict import dictionary_VR, keyword_dict

from aiace_node.toml_file import ONE_OR_MORE, suggest

CALLING_AE = "CallingAETitle"
CALLED_AE = "CalledAETitle"
_REGEX_PREFIX = "re:"


def fits(pattern: str, text: str) -> bool:
    return _compile(pattern).search(text) is not None


def _compile(pattern: str) -> re.Pattern[str]:
    if pattern.startswith(_REGEX_PREFIX):
        return re.compile(pattern.removeprefix(_REGEX_PREFIX), re.IGNORECASE)
    # Protocol names do hold square brackets, so only * and ? are special.
    return re.compile(r"\A" + fnmatch.translate(pattern.replace("[", "[[]")), re.IGNORECASE)


def _check_pattern(pattern: str) -> str:
    try:
        _compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def _check_keyword(path: str) -> str:
    if path in (CALLING_AE, CALLED_AE):
        return path
    keywords = path.split(".")
    for keyword in keywords:
        if not keyword or keyword not in keyword_dict:
            choices = [*keyword_dict, CALLING_AE, CALLED_AE]
            raise ValueError(f"{keyword!r} is not a DICOM keyword; {suggest(keyword, choices)}")
    if [dictionary_VR(keyword) == "SQ" for keyword in keywords] != [True] * path.count(".") + [
        False
    ]:
        raise ValueError(
            "a sequence is matched by an attribute inside it, in quotes,"
            ' such as "ProcedureCodeSequence.CodeMeaning"'
        )
    return path


Keyword = Annotated[str, AfterValidator(_check_keyword)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_check_pattern)]
Conditions = dict[Keyword, Annotated[tuple[Pattern, ...], ONE_OR_MORE, Field(min_length=1)]]
