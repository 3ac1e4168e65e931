"""Finding where a text table starts, and what separates its cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence

DELIMITERS = ",;\t|"
SPACES = " "  # any run of spaces and tabs
LINES_SEARCHED = 50
Expected = Sequence[Sequence[str]]  # for each column that a header should have, its usual names


def plain_name(name: str) -> str:
    """A column's name without the case and spacing that people vary."""
    name = re.sub(r".*:(ID|START_ID|END_ID)(\(.*\))?$", r"\1", name)  # as Neo4j exports it
    return re.sub(r"^#|[\s_-]", "", name).casefold()


def is_an_index(column: str) -> bool:
    """Whether it is the name that a data frame's row labels have once they are saved."""
    return bool(re.fullmatch(r"column 1|Unnamed: 0|__index_level_\d+__|level_\d+|index", column))


def is_named(column: str, name: str) -> bool:
    return plain_name(column) == plain_name(name)


def first_row(lines: list[str], expected: Expected) -> tuple[int, str]:
    """The index and delimiter of the line that names the columns, or else of the first full row."""
    plain = [i for i, line in enumerate(lines) if line.strip() and not line.startswith(("#", "%"))]
    wanted = [set(map(plain_name, names)) for names in expected]
    # Prose in a title or a comment might name them too, so those readings are tried last.
    for indices, delimiters in (
        (plain, DELIMITERS),
        (range(len(lines)), DELIMITERS),
        (plain, SPACES),
    ):
        for index, delimiter in itertools.product(indices, delimiters):
            cells = {plain_name(cell) for cell in cells_of(lines[index], delimiter)}
            if all(names & cells for names in wanted):
                return index, delimiter
    for delimiter in DELIMITERS + SPACES:
        rows = {index: cells_of(lines[index], delimiter) for index in plain}
        # A data frame's header starts with a blank cell, above its index.
        filled = {
            i: sum(map(bool, c)) + (len(c) > 1 and not c[0] and all(c[1:])) for i, c in rows.items()
        }
        # Of equally common widths, the last line's wins: titles come first.
        usual = Counter(reversed(filled.values())).most_common(1)
        if usual and usual[0][0] > 1:
            return next(index for index in plain if filled[index] >= usual[0][0]), delimiter
    return plain[0] if plain else 0, ","


def cells_of(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ") if delimiter == SPACES else line
    try:
        cells = next(
            csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), []
        )
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]
