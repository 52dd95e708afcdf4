"""A SerializedReadFunc that serves a model from the board's disk, whole, cut or damaged, without copying it."""

from collections.abc import Callable

from hil.agent.abi import Int, Pointer, signature_of
from hil.apis.cascade.library import Library
from hil.bench.model import Model
from hil.errors import Unsupported


class Reader:
    """The document names the type and no more. This takes it as (destination, offset, size, context)."""

    def __init__(
        self,
        library: Library,
        model: Model,
        *,
        returns_size: bool = False,
        length: int | None = None,
        flip: int | None = None,
    ) -> None:
        signature = signature_of(library.abi.type("SerializedReadFunc"))
        if not signature or [type(kind) for kind in signature.parameters] != [Pointer, Int, Int, Pointer]:
            raise Unsupported("hil does not know how this SDK's SerializedReadFunc is called")
        self._agent, self._path = library.agent, model.path
        self.returns_size, self._length, self._flip = returns_size, length, flip
        self._size_comes_first: bool | None = None
        self.contexts: dict[int, str | None] = {}
        """The text behind each context pointer that it was given."""

    def __call__(self, destination: int, offset: int, size: int, context: int) -> int:
        if self._size_comes_first is None:  # a first read starts at 0, and is never of no bytes
            self._size_comes_first = size == 0 and offset > 0
        if self._size_comes_first:
            offset, size = size, offset
        if context not in self.contexts:
            self.contexts[context] = str(self._agent.text_at(context)) if context else None
        there = max(0, size if self._length is None else min(size, self._length - offset))
        if (copied := self._agent.load(destination, there, self._path, offset)) < size:
            self._agent.fill(destination + copied, size - copied)
            return -1
        if self._flip is not None and offset <= self._flip < offset + size:
            at = destination + self._flip - offset
            self._agent.write(at, bytes([self._agent.read(at, 1)[0] ^ 0xFF]))
        return size if self.returns_size else 0

    @property
    def c_parameters(self) -> tuple[str, ...]:
        return ("to", *(("size", "offset") if self._size_comes_first else ("offset", "size")), "context")

    def in_c(self, path_in_c: Callable[[str], str]) -> list[str]:
        """The body of the same function in a reproducer."""
        lines = [f"if (offset + size > {self._length}) return -1; /* the file is cut short */"]
        lines = lines * (self._length is not None)
        lines.append(f"if (load_file(to, size, {path_in_c(self._path)}, offset) < (size_t)size) return -1;")
        if (flip := self._flip) is not None:
            lines.append(f"if (offset <= {flip} && {flip} < offset + size) ((char *)to)[{flip} - offset] ^= 0xFF;")
        return [*lines, f"return {'size' if self.returns_size else 0};"]
