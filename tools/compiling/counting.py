"""Counts what an optimised HLO program does, from its text.

A kernel moves its operands and its results once each, with no credit for caches. Of an operand that it only
slices, gathers from or updates in place, it moves that part. A loop counts by its trips.
"""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\w*\[([\d,]*)\]")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "add-dependency"}
_COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
_READ_IN_PART, _WRITTEN_IN_PART = (
    ("slice", "dynamic-slice", "gather"),
    {"dynamic-update-slice": 1, "scatter": 2},
)


@dataclasses.dataclass(frozen=True)
class Instruction:
    name: str
    # The type and shape of each result.
    arrays: list[tuple[str, list[int]]]
    operation: str
    operands: list[str]
    # What stands in its brackets, and after them.
    arguments: str
    attributes: str

    @property
    def bytes(self) -> int:
        # cuBLAS's scratch space is a last result of bytes.
        arrays = self.arrays[:1] if "__cublas" in self.attributes else self.arrays
        return sum(math.prod(shape) * int(re.sub(r"\D", "", kind) or 8) // 8 for kind, shape in arrays)


class Kernel(NamedTuple):
    name: str
    # matmul, sort, scatter, gather, collective or other.
    kind: str
    launches: int
    # These are for all its launches.
    bytes: int
    narrow_flop: int
    wide_flop: int


class Program:
    def __init__(self, text: str) -> None:
        # Each computation's instructions by name, with its root last.
        self._computations: dict[str, dict[str, Instruction]] = {}
        self._roots: dict[str, Instruction] = {}
        for line in text.splitlines():
            if opening := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
                current = opening[2]
                self._computations[current] = {}
                if opening[1]:
                    self._entry = current
            elif self._computations and (found := _INSTRUCTION.match(line)):
                is_root, name, result, operation, arguments, attributes = found.groups(default="")
                arrays = [
                    (kind, [int(n) for n in sizes.split(",") if n]) for kind, sizes in _ARRAY.findall(result)
                ]
                operands = re.findall(r"%([\w.-]+)", arguments)
                instruction = Instruction(name, arrays, operation, operands, arguments, attributes)
                self._computations[current][name] = instruction
                if is_root:
                    self._roots[current] = instruction

    def kernels(self, computation: str | None = None, trips: int = 1) -> Iterator[Kernel]:
        scope = self._computations[computation or self._entry]
        for each in scope.values():
            if (
                each.operation in _FREE
                or each.operation.endswith("-done")
                or "AllocateBuffer" in each.attributes
            ):
                continue
            if each.operation in ("while", "call", "conditional", "async-start"):
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
                for called in re.findall(r"%([\w.-]+)", each.attributes.partition("control-predecessors")[0]):
                    yield from self.kernels(called, trips * (int(known[1]) if known else 1))
                continue
            inside = list(self._inside(each, scope))
            flop = [0, 0]
            for part, its_scope in inside:
                if amount := _flop(part, its_scope):
                    flop[its_scope[part.operands[0]].arrays[0][0] != "bf16"] += amount * trips
            kind = "matmul" if any(flop) else _kind([part for part, _ in inside])
            yield Kernel(each.name, kind, trips, self._moved(each, scope) * trips, *flop)

    def _fused(self, instruction: Instruction) -> str | None:
        is_fusion = instruction.operation in ("fusion", "fusion-start")
        called = is_fusion and re.search(r"calls=%([\w.-]+)", instruction.attributes)
        return called[1] if called else None

    def _inside(self, instruction: Instruction, scope: dict) -> Iterator[tuple[Instruction, dict]]:
        yield instruction, scope
        if fused := self._fused(instruction):
            for each in self._computations[fused].values():
                yield from self._inside(each, self._computations[fused])

    def _moved(self, kernel: Instruction, scope: dict[str, Instruction]) -> int:
        if kernel.operation.startswith(_COLLECTIVES):
            return 2 * sum(scope[name].bytes for name in kernel.operands)
        reads = sum(self._read(kernel, place, scope) for place in range(len(kernel.operands)))
        return reads + self._written(kernel, scope)

    def _read(self, user: Instruction, place: int, scope: dict[str, Instruction]) -> int:
        whole = scope[user.operands[place]].bytes
        if fused := self._fused(user):
            inner = self._computations[fused]
            (parameter,) = (
                x for x in inner.values() if x.operation == "parameter" and x.arguments == str(place)
            )
            return min(whole, self._read_by_users(parameter, inner))
        if place == 0 and user.operation in _READ_IN_PART:
            return user.bytes
        if place == 0 and user.operation in _WRITTEN_IN_PART:
            return self._written(user, scope) if user.operation == "scatter" else 0
        return whole

    def _read_by_users(self, value: Instruction, scope: dict[str, Instruction]) -> int:
        uses = [
            (x, place) for x in scope.values() for place, name in enumerate(x.operands) if name == value.name
        ]
        if not uses:
            return value.bytes
        return sum(
            self._read_by_users(user, scope)
            if user.operation == "bitcast"
            else self._read(user, place, scope)
            for user, place in uses
        )

    def _written(self, result: Instruction, scope: dict[str, Instruction]) -> int:
        if fused := self._fused(result):
            return self._written(self._roots[fused], self._computations[fused])
        if result.operation in ("tuple", "bitcast"):
            return sum(self._written(scope[name], scope) for name in result.operands)
        if result.operation in _WRITTEN_IN_PART:
            return scope[result.operands[_WRITTEN_IN_PART[result.operation]]].bytes
        return result.bytes


def _flop(instruction: Instruction, scope: dict[str, Instruction]) -> int:
    if instruction.operation == "convolution":
        # A TPU's matmul. Each result sums over all of the right side but its output features.
        labels = re.search(r"dim_labels=\w+_(\w+)->", instruction.attributes)
        shape = scope[instruction.operands[1]].arrays[0][1]
        summed = shape[labels[1].index("i")] if labels else 0
    elif instruction.operation == "dot" or "__cublas" in instruction.attributes:
        axes = re.search(r'lhs_contracting_dim\w+"?[=:][{\[]([^}\]]*)', instruction.attributes)
        shape = scope[instruction.operands[0]].arrays[0][1]
        summed = math.prod(shape[int(axis)] for axis in re.findall(r"\d+", axes[1] if axes else ""))
    else:
        return 0
    return 2 * math.prod(instruction.arrays[0][1]) * summed


def _kind(parts: list[Instruction]) -> str:
    operations = {part.operation for part in parts}
    if any(operation.startswith(_COLLECTIVES) for operation in operations):
        return "collective"
    if any(re.search(r'custom_call_target="[^"]*sort', part.attributes, re.IGNORECASE) for part in parts):
        return "sort"
    return next((kind for kind in ("sort", "scatter", "gather") if kind in operations), "other")
