"""Tables on standard output."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, figures: bool = True) -> None:
    """`figures` stand to the right in all columns but the first."""
    from rich import box
    from rich.table import Column, Table

    from tutelage_core.progress import PlainConsole

    columns = [
        Column(name, justify="right" if at and figures else "left", overflow="fold")
        for at, name in enumerate(header)
    ]
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*row)
    PlainConsole().print(grid, "")
