"""Prints the tables of the scripts that measure."""

from collections.abc import Iterable, Sequence


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    """Each row is printed as soon as it has been measured."""
    print(f"{title}\n")
    print(line(header), rule(header), sep="\n", flush=True)
    for row in rows:
        print(line(row), flush=True)
    print(flush=True)


def rule(header: Sequence[str]) -> str:
    return "|---|" + "--:|" * (len(header) - 1)


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
