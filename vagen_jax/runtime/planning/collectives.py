"""What a compiled program sends between devices, read from its text."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from vagen_jax.runtime.planning.hlo import computations, known_trips

_COLLECTIVE = re.compile(
    r" = (.*?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(-start)?\("
)
_CALLED = re.compile(r"(?:calls|to_apply|condition|body|(?:true|false)_computation)=%?([\w.-]+)")
_CONSTANT = re.compile(r"[su]32\[\]\S* constant\((\d+)\)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class Traffic(NamedTuple):
    sent: float  # Bytes from each device, on a long ring.
    operations: float


def traffic(hlo: str, loop_trip_counts: Sequence[int] = ()) -> Traffic:
    """`loop_trip_counts` is of the loops without a fixed count, outermost first. Others run once.

    Of branches, the costliest counts.
    """
    bodies = computations(hlo)
    # A TPU spreads one collective over several fusions, each of which spells it out.
    seen: set[str] = set()

    def within(name: str, trips: Sequence[int]) -> Traffic:
        parts = [Traffic(0, 0)]
        for line in bodies[name]:
            head = line.partition(", metadata=")[0]
            if found := _COLLECTIVE.search(head):
                spread = re.findall(r"channel_id=\d+", head) if "chain_id" in line else []
                if seen.isdisjoint(spread):
                    parts.append(Traffic(_sent(found, head, name), 1))
                seen.update(spread)
            elif branches := re.search(r"branch_computations=\{(.*?)\}", head):
                parts.append(max(within(c, trips) for c in re.findall(r"[\w.-]+", branches[1])))
            else:
                fixed = _trips(line, bodies)
                times, *inner = [fixed, *trips] if fixed else trips or [1]
                called = (within(each, inner) for each in _CALLED.findall(head))
                parts += [Traffic(times * sent, times * count) for sent, count in called]
        return Traffic(*map(sum, zip(*parts, strict=True)))

    return within("ENTRY", loop_trip_counts)


def _sent(found: re.Match[str], line: str, computation: str) -> float:
    result, kind, is_started = found.groups()
    sizes = [
        int(bits or 8) / 8 * math.prod(int(side) for side in sides.split(",") if side)
        for bits, sides in _ARRAY.findall(result)
    ]
    if kind == "all-reduce":  # Scattered and then gathered, unless a TPU has fused it with a slice.
        return sum(sizes) * (1 if "all-reduce-scatter" in computation else 2)
    if kind == "reduce-scatter":
        return sum(sizes) * _group_size(line)
    return max(sizes) if is_started else sum(sizes)  # A start also lists its input.


def _group_size(line: str) -> int:
    if found := re.search(r"replica_groups=\[\d+,(\d+)\]", line):
        return int(found[1])
    if found := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", line):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", found[1]))
        return math.prod(int(sizes[axis]) for axis in re.findall(r"'(\w+)'", found[2]))
    return line.partition("replica_groups={{")[2].partition("}")[0].count(",") + 1


def _trips(line: str, bodies: dict[str, list[str]]) -> int | None:
    if (known := known_trips(line)) is not None:
        return known
    if not (loop := re.search(r"condition=%?([\w.-]+), body=%?([\w.-]+)", line)):
        return 1
    # A TPU's text has no count, and its pipelined products go two steps at a time.
    condition, body = (_definitions(bodies[name]) for name in loop.groups())
    if " compare(" not in condition["ROOT"]:
        return None
    counter, limit = _operands(condition["ROOT"], condition)
    place, bound = re.search(r"\), index=(\d+)", counter), _CONSTANT.search(limit)
    if not place or not bound:
        return None
    advanced = _operands(body["ROOT"], body)[int(place[1])]
    stride = _CONSTANT.search(" ".join(_operands(advanced, body))) if " add(" in advanced else None
    return math.ceil(int(bound[1]) / (int(stride[1]) if stride else 1))


def _definitions(lines: list[str]) -> dict[str, str]:
    """By name. The result is also called ROOT."""
    named = {}
    for line in lines:
        if found := re.match(r"\s*(ROOT )?%([\w.-]+) = ", line):
            named[found[2]] = named["ROOT" if found[1] else found[2]] = line
    return named


def _operands(line: str, definitions: dict[str, str]) -> list[str]:
    """Their definitions, seen through any copies."""
    names = re.findall(r"%([\w.-]+)", line.partition(" = ")[2].partition(", metadata=")[0])
    found = [definitions[name] for name in names if name in definitions]
    return [_operands(each, definitions)[0] if " copy(" in each else each for each in found]
