"""Reads a compiled program's text: what it sends, the kernels it launches, and its FLOPs."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from vagen_jax.rollout.sampling.decoding import DECODING_SCOPE

_HEAD = re.compile(r"^(ENTRY )?%?([\w.-]+) \(.*\{$")
_COLLECTIVE = re.compile(
    r" = (.*?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(-start)?\("
)
_CALLED = re.compile(r"(?:calls|to_apply|condition|body|(?:true|false)_computation)=%?([\w.-]+)")
_CONSTANT = re.compile(r"[su]32\[\]\S* constant\((\d+)\)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_OPERATION = re.compile(r" = .*? ([a-z][a-z-]*)\(")
_LAUNCH_NOTHING = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|opt-barrier|after-all|add-dependency"
    r"|partition-id|replica-id|.*-done"
)
_MOSAIC_PRODUCTS = {"forward": 2, "to_queries": 3, "to_keys_and_values": 4}


class Traffic(NamedTuple):
    """The collectives of one call of a program."""

    sent: float  # Bytes from each device, on a long ring.
    operations: float


def traffic(hlo: str, loop_trip_counts: Sequence[int] = ()) -> Traffic:
    """Adds up a program's collectives. Of a conditional's branches, the costliest counts.

    `loop_trip_counts` is for the loops that have no fixed count, outermost first. Any further
    such loop counts once.
    """
    bodies = _computations(hlo)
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


def kernels_per_token(hlo: str) -> int:
    """Counts the kernels in a GPU rollout's decoding loop. If it has two, the larger counts."""
    bodies = _computations(hlo)

    def launches(line: str) -> int:
        found = _OPERATION.search(line.partition(", metadata=")[0])
        if found is None or _LAUNCH_NOTHING.fullmatch(found[1]):
            return 0
        if found[1] == "while":
            return (_known_trips(line) or 1) * max(called(line, "body"))
        if found[1] == "conditional":
            return max(called(line, "branch_computations"))
        return max(called(line, "to_apply")) if found[1] == "call" else 1

    def called(line: str, attribute: str) -> list[int]:
        [names] = re.findall(attribute + r"=(\{.*?\}|[%\w.-]+)", line)
        return [sum(map(launches, bodies[name])) for name in re.findall(r"[\w.-]+", names)]

    return max(sum(map(launches, body)) for body in _decoding_loops(bodies))


def widened_per_token(hlo: str) -> int:
    """Counts the int8 weights that a GPU's decoding loop writes out as floats, for each token.

    Those that a product widens as it reads them never reach memory, and do not count.
    """

    def sizes(line: str, kinds: str) -> list[int]:
        result = line[: found.end()] if (found := _OPERATION.search(line)) else ""
        shapes = re.findall(rf"\b(?:{kinds})\[([\d,]+)\]", result)
        return [math.prod(map(int, shape.split(","))) for shape in shapes]

    def widened(line: str, definitions: dict[str, str]) -> int:
        if not re.search(r" (fusion|convert)\(", line):
            return 0
        read = (n for each in _operands(line, definitions) for n in sizes(each, "s8"))
        written = sizes(line, "bf16|f32")
        return sum(size for size in read if size in written)

    loops = _decoding_loops(_computations(hlo))
    return max(sum(map(partial(widened, definitions=_definitions(body)), body)) for body in loops)


def _decoding_loops(bodies: dict[str, list[str]]) -> list[list[str]]:
    lines = (line for body in bodies.values() for line in body)
    loops = (line for line in lines if " while(" in line and f'/{DECODING_SCOPE}/while"' in line)
    return [bodies[re.findall(r"body=%?([\w.-]+)", line)[0]] for line in loops]


def product_flops(hlo: str) -> Callable[[int, Mapping[str, int], float], float]:
    """Returns a function that counts a device's FLOPs in a GPU program's products and attention.

    It takes the branch of any conditional, the trips of loops by a scope that they are in, and the
    share of a row's scores that its mask allows.
    """
    bodies = _computations(hlo)

    @cache
    def within(name: str, branch: int, trips: tuple[tuple[str, int], ...], seen: float) -> float:
        total, definitions = 0.0, _definitions(bodies[name])
        for line in bodies[name]:
            head = line.partition(", metadata=")[0]
            if branches := re.search(r"branch_computations=\{(.*?)\}", head):
                total += within(re.findall(r"[\w.-]+", branches[1])[branch], branch, trips, seen)
            elif called := _CALLED.findall(head):
                times = _trips(line, bodies) or next((n for scope, n in trips if scope in line), 1)
                total += times * sum(within(each, branch, trips, seen) for each in called)
            else:
                total += _flops(line, definitions, seen)
        return total

    return lambda branch, trips, seen: within("ENTRY", branch, tuple(trips.items()), seen)


def _flops(line: str, definitions: dict[str, str], seen: float) -> float:
    """Counts the FLOPs of one line, if it is a product or a call of an attention kernel."""

    def shape(definition: str) -> list[int]:
        return [int(side) for side in _ARRAY.findall(definition)[0][1].split(",") if side]

    if 'custom_call_target="__cudnn$fmha' in line:
        queries, keys = map(shape, _operands(line, definitions)[:2])
        products = 5 if "Backward" in line else 2
        return products * math.prod(queries) * keys[1] * (1 if "CAUSAL" in line else 2)
    if kernel := re.search(r'"mosaic_gpu.*?/attention_(\w+)/', line):
        queries, keys = map(shape, _operands(line, definitions)[:2])
        return _MOSAIC_PRODUCTS[kernel[1]] * 2 * math.prod(queries) * keys[0] * seen
    if axes := re.search(r'lhs_contracting_dim(?:s=\{|ensions":\[)([^]}]*)', line):
        left = shape(_operands(line, definitions)[0])
        return (
            2
            * math.prod(shape(line))
            * math.prod(left[int(n)] for n in re.findall(r"\d+", axes[1]))
        )
    return 0


def _computations(hlo: str) -> dict[str, list[str]]:
    """Returns each computation's lines by its name. The program's own is called ENTRY."""
    bodies: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in hlo.splitlines():
        if found := _HEAD.match(line):
            lines = bodies["ENTRY" if found[1] else found[2]] = []
        else:
            lines.append(line)
    return bodies


def _known_trips(line: str) -> int | None:
    """Returns how often this loop runs, if the compiler has said so."""
    known = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
    return int(known[1]) if known else None


def _sent(found: re.Match[str], line: str, computation: str) -> float:
    result, kind, is_started = found.groups()
    sizes = [
        int(bits or 8) / 8 * math.prod(int(side) for side in sides.split(",") if side)
        for bits, sides in _ARRAY.findall(result)
    ]
    if kind == "all-reduce":  # Scattered and then gathered, unless a TPU has fused it with a slice.
        return sum(sizes) * (1 if "all-reduce-scatter" in computation else 2)
    if kind == "reduce-scatter":
        group = _group_size(line)
        return sum(sizes) * (group / (group + 1) if is_started else group)
    return max(sizes) if is_started else sum(sizes)  # A start also lists its input.


def _group_size(line: str) -> int:
    if found := re.search(r"replica_groups=\[\d+,(\d+)\]", line):
        return int(found[1])
    if found := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", line):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", found[1]))
        return math.prod(int(sizes[axis]) for axis in re.findall(r"'(\w+)'", found[2]))
    return line.partition("replica_groups={{")[2].partition("}")[0].count(",") + 1


def _trips(line: str, bodies: dict[str, list[str]]) -> int | None:
    """Returns how often a line runs what it calls, or None if that depends on the data."""
    if (known := _known_trips(line)) is not None:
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
    """Returns the line that defines each name. The result is also called ROOT."""
    named = {}
    for line in lines:
        if found := re.match(r"\s*(ROOT )?%([\w.-]+) = ", line):
            named[found[2]] = named["ROOT" if found[1] else found[2]] = line
    return named


def _operands(line: str, definitions: dict[str, str]) -> list[str]:
    """Returns the definitions of a line's operands, seen through any copies."""
    names = re.findall(r"%([\w.-]+)", line.partition(" = ")[2].partition(", metadata=")[0])
    found = [definitions[name] for name in names if name in definitions]
    return [_operands(each, definitions)[0] if " copy(" in each else each for each in found]
