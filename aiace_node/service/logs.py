"""The log: plain lines on standard error, with no patient's name or ID in them."""

import logging
import os
import re
import traceback
import warnings
from typing import Any

_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
# How libraries put a value into a message; PostgreSQL gives the whole row under DETAIL.
_VALUES = re.compile(r"""(?<!\w)b?['"].*['"]|(?<=DETAIL:).*""")
_QUOTE_ONLY_CODE = AttributeError, ImportError, NameError


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """The usual traceback, less whatever the errors quote."""
        text = super().formatException(ei)
        errors, seen = [ei[1]], set()
        while errors:
            if (error := errors.pop()) is None or id(error) in seen:
                continue
            seen.add(id(error))
            errors += [error.__cause__, error.__context__, *getattr(error, "exceptions", ())]
            if not isinstance(error, _QUOTE_ONLY_CODE):
                for line in "".join(traceback.format_exception_only(error)).splitlines():
                    text = text.replace(line, _VALUES.sub("(withheld)", line))
        return text


class _JournalFormatter(_Formatter):
    """The journal adds the time, and takes each line's priority from its first characters."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 7)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def start_logging() -> None:
    handler = logging.StreamHandler()
    stream = os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_JournalFormatter("%(processName)s: %(message)s"))
    else:
        handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(processName)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("aiace_node").setLevel(logging.INFO)
    # Their complaints quote attribute values, and so patients' names.
    for library in ("pydicom", "pynetdicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
