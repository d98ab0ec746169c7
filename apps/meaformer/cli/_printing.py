"""Tables on the terminal."""

from collections.abc import Mapping, Sequence


def print_tables(tables: Mapping[str, Sequence[Sequence[str]]]) -> None:
    """As aligned Markdown, which reads well and pastes into a document. Headers come first."""
    for title, rows in tables.items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print(f"\n{title}\n")
        for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
            print(f"| {' | '.join(map(str.ljust, row, widths))} |")
