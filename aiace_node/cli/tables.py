"""Tables on the terminal."""

import re
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Text from DICOM must not steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in str(text)).rstrip()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are printed as they are: never cut short, and never read as markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False, width=1000)
    with console.capture() as captured:
        console.print(table)
    # Padded to the longest, every row would wrap on the terminal as soon as one does.
    print(re.sub(r"(?m) +((?:\x1b\[0m)?)$", r"\1", captured.get()), end="")
