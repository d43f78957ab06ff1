"""Splits the text of a compiled program into its computations."""

import re

_HEAD = re.compile(r"^(ENTRY )?%?([\w.-]+) \(.*\{$")


def computations(hlo: str) -> dict[str, list[str]]:
    """Returns each computation's lines by its name. The program's own is called ENTRY."""
    bodies: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in hlo.splitlines():
        if found := _HEAD.match(line):
            lines = bodies["ENTRY" if found[1] else found[2]] = []
        else:
            lines.append(line)
    return bodies


def known_trips(line: str) -> int | None:
    """How often this loop runs, if the compiler has said so."""
    known = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
    return int(known[1]) if known else None
