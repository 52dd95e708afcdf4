"""The simulator's own model format, and its arithmetic: hashes, so that every byte of input and weights counts."""

import hashlib
import json
import struct
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache

from hil.apis.cascade.names import Err
from hil.sim.refusal import require

CHIP = "sim-1"
_MAGIC = b"HILSIMNN"
_PREFIX = struct.Struct("<8sIII")  # magic, the header's size and CRC, the weights' CRC
_WEIGHTS = 4096  # for each SoC
_MAX_HEADER = 4096

Read = Callable[[int, int], bytes]
"""So many bytes from this offset of a model."""
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Network:
    chip: str
    buffer_sizes: Sizes
    """The variable buffer that each SoC needs. The RC needs none if it has no part of the model."""
    subnets: tuple[tuple[Sizes, Sizes], ...]
    """The sizes of each subnet's inputs and outputs."""
    activations: Sizes
    """The tensors that one SoC hands to the next."""

    @cached_property
    def _header(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @property
    def weights_at(self) -> int:
        return _PREFIX.size + len(self._header)

    @property
    def size(self) -> int:
        return self.weights_at + _WEIGHTS * len(self.buffer_sizes)

    @cached_property
    def image(self) -> bytes:
        weights = hashlib.shake_128(self._header).digest(self.size - self.weights_at)
        prefix = _PREFIX.pack(_MAGIC, len(self._header), zlib.crc32(self._header), zlib.crc32(weights))
        return prefix + self._header + weights

    def ep_inputs(self, subnet: int) -> Sizes:
        return self.activations or self.subnets[subnet][0]

    def stage(self, soc: int, weights: bytes, subnet: int, data: bytes) -> bytes:
        """What one SoC makes of its input."""
        if not self.buffer_sizes[soc]:
            return data
        size = sum(self.subnets[subnet][1] if soc == len(self.buffer_sizes) - 1 else self.ep_inputs(subnet))
        return _digest(weights[soc * _WEIGHTS : (soc + 1) * _WEIGHTS] + bytes([subnet]) + data, size)

    def sample_input(self) -> bytes:
        return hashlib.shake_128(self._header + b"input").digest(sum(self.subnets[0][0]))

    def reference(self, data: bytes) -> bytes:
        """Subnet 0's output, computed with no device, memory or link in between."""
        for soc in range(len(self.buffer_sizes)):
            data = self.stage(soc, self.image[self.weights_at :], 0, data)
        return data


def read_network(read: Read) -> Network:
    magic, size, crc, _ = _PREFIX.unpack(read(0, _PREFIX.size))
    require(magic == _MAGIC and size <= _MAX_HEADER, Err.MODEL_CORRUPTED)
    require(zlib.crc32(header := read(_PREFIX.size, size)) == crc, Err.MODEL_CORRUPTED)
    return _parse(header)


def read_weights(read: Read, network: Network) -> bytes:
    weights = read(network.weights_at, network.size - network.weights_at)
    require(zlib.crc32(weights) == _PREFIX.unpack(read(0, _PREFIX.size))[3], Err.MODEL_CORRUPTED)
    return weights


@lru_cache(maxsize=32)
def _digest(data: bytes, size: int) -> bytes:
    return hashlib.shake_128(data).digest(size)


@lru_cache
def _parse(header: bytes) -> Network:
    found = json.loads(header)
    subnets = tuple((tuple(inputs), tuple(outputs)) for inputs, outputs in found["subnets"])
    return Network(found["chip"], tuple(found["buffer_sizes"]), subnets, tuple(found["activations"]))


BUNDLED = {
    "cascade": Network(CHIP, (40960, 65536), (((1024, 256), (512, 192)), ((1024, 256), (512, 192))), (8192, 1024)),
    "cascade3": Network(CHIP, (20480, 32768, 49152), (((768,), (320,)), ((128, 64), (64,))), (512, 70400, 4352)),
    "remote": Network(CHIP, (0, 98304), (((4096, 576), (256,)),), ()),
    "foreign": Network("sim-2", (4096, 4096), (((256,), (64,)),), (256,)),
}
