"""`tutelage cache info` and `tutelage cache prune`."""

from typing import Annotated

import typer

from tutelage.cli.printing import print_table

app = typer.Typer(help="Show or prune the prepared models and the label stores.", no_args_is_help=True)


@app.command()
def info() -> None:
    """List what the cache holds. TUTELAGE_CACHE moves it."""
    from rich.filesize import decimal

    from tutelage.workflows.cache import entries
    from tutelage_core.storage import cache_dir

    found = entries()
    print(f"{cache_dir()} holds {decimal(sum(entry.size for entry in found))}.")
    rows = []
    for entry in found:
        days = int(entry.idle_days)
        used = "in use" if entry.in_use else f"{days} d ago" if days else "today"
        rows.append([entry.path.relative_to(cache_dir()).as_posix(), entry.holds, decimal(entry.size), used])
    if rows:
        print_table(["entry", "holds", "size", "last used"], rows, left=2)


@app.command()
def prune(
    labels: Annotated[
        bool,
        typer.Option("--labels", help="Remove label stores too. The teacher must label their rows again."),
    ] = False,
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="Remove only what has been unused this long.")
    ] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
) -> None:
    """Remove prepared models. What a running process is using stays, and so do labels unless asked."""
    from rich.filesize import decimal

    from tutelage.workflows.cache import prunable, remove

    freed = 0
    for entry in prunable(labels=labels, older_than=older_than):
        if entry.in_use or not (dry_run or remove(entry)):
            print(f"Kept {entry.path}: a running process is using it.")
            continue
        freed += entry.size
        print(f"{'Would remove' if dry_run else 'Removed'} {entry.path}: {entry.holds}.")
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(freed)}.")
    if not labels:
        print("Label stores stay, since they cost teacher time. --labels removes them too.")
