"""A compiled model on a board. To hil it is an opaque file, with a rule for comparing its outputs."""

import math
import random
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hil.agent.claims import Claim, Near
from hil.agent.traced import source_of
from hil.config.schema import ModelConfig
from hil.errors import Unsupported

_FORMATS = {"uint8": "B", "int8": "b", "int16": "h", "int32": "i", "float16": "e", "float32": "f"}
_C_TYPES = {"uint8": "uint8_t", "int8": "int8_t", "int16": "int16_t", "int32": "int32_t", "float32": "float"}
_PIECE = 2**16


class _Element(NamedTuple):
    position: int
    found: float
    wanted: float
    tolerance: float


@dataclass(frozen=True)
class Model:
    name: str
    config: ModelConfig
    folder: str
    """Where its files are deployed."""

    def __repr__(self) -> str:
        return self.name

    @property
    def path(self) -> str:
        return self.config.on_board or f"{self.folder}/{self.name}.model"

    @property
    def input_path(self) -> str:
        return f"{self.folder}/{self.name}.input"

    @property
    def input_file(self) -> Path:
        return self._require(self.config.input, "input")

    @property
    def golden_file(self) -> Path:
        return self._require(self.config.golden, "golden")

    def files(self) -> list[tuple[Path, str]]:
        pairs = ((self.config.file, self.path), (self.config.input, self.input_path))
        return [(local, remote) for local, remote in pairs if local]

    def mismatch(self, output: int, got: bytes, expected: bytes) -> str | None:
        """How one output tensor breaks the model's comparison rule, or None."""
        if not (first := self._first_wrong(output, got, expected)):
            return None
        count = self._count(output, expected)
        return f"at element {first.position} of {count}: expected {first.wanted}, got {first.found}"

    def claim(self, output: int, got: bytes, expected: bytes) -> Claim | None:
        """That the element which `mismatch` names is within its tolerance."""
        first, look = self._first_wrong(output, got, expected), source_of(got)
        c_type = _C_TYPES.get(self.config.compare.dtype if self.config.compare else "uint8")
        if not (first and look and c_type and math.isfinite(first.wanted)):
            return None
        return Near(look, c_type, first.position, first.wanted - first.tolerance, first.wanted + first.tolerance)

    def _first_wrong(self, output: int, got: bytes, expected: bytes) -> _Element | None:
        rule = self.config.compare
        code = _FORMATS[rule.dtype] if rule else "B"
        count = self._count(output, expected)
        absolute, relative = (rule.atol, rule.rtol) if rule else (0, 0)
        pairs = zip(*(struct.unpack_from(f"<{count}{code}", data) for data in (got, expected)), strict=True)
        for index, (found, wanted) in enumerate(pairs):
            same = found == wanted or (math.isnan(found) and math.isnan(wanted))
            if not same and not (math.isfinite(wanted) and abs(found - wanted) <= absolute + relative * abs(wanted)):
                return _Element(index, found, wanted, absolute + relative * abs(wanted))
        return None

    def unnoticed_damage(self) -> str | None:
        """A gross damage to the golden output that the comparison rule would let pass, or None."""
        if not self.config.golden:
            return None
        golden, rule = self.config.golden.read_bytes(), self.config.compare
        # Where later outputs start is known only on a board. Given lengths for several, all bytes are compared here.
        output = len(rule.lengths) if rule and rule.lengths and len(rule.lengths) > 1 else 0
        for name, damaged in (("all zeros", bytes(_PIECE)), ("random", random.Random(0).randbytes(_PIECE))):
            pieces = (golden[start : start + _PIECE] for start in range(0, len(golden), _PIECE))
            if not any(self.mismatch(output, damaged[: len(piece)], piece) for piece in pieces):
                return name
        return "off by half the range of its values" if self._tolerates_half_the_range(golden, output) else None

    def _tolerates_half_the_range(self, golden: bytes, output: int) -> bool:
        if not (rule := self.config.compare):
            return False
        code = _FORMATS[rule.dtype]
        values = struct.unpack_from(f"<{self._count(output, golden)}{code}", golden)
        finite = [value for value in values if math.isfinite(value)] or [0]
        low, high = min(finite), max(finite)
        return bool(high > low and rule.atol + rule.rtol * max(-low, high) >= (high - low) / 2)

    def _count(self, output: int, expected: bytes) -> int:
        """How many elements of an output are compared."""
        rule = self.config.compare
        count = len(expected) // struct.calcsize(_FORMATS[rule.dtype] if rule else "B")
        return min(count, rule.lengths[output]) if rule and rule.lengths and output < len(rule.lengths) else count

    def _require(self, file: Path | None, key: str) -> Path:
        if not file:
            raise Unsupported(f"the model '{self.name}' has no {key} file", f"add models.{self.name}.{key}")
        return file
