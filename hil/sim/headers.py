"""Describe a simulated SDK's C types without a compiler, laid out as on a 64-bit Linux board."""

from hil.agent.abi import VOID, Abi, Array, CType, Function, Int, Member, Pointer, Struct

CHAR = Int("char", 1, signed=True)
INT = Int("int", 4, signed=True)
U8 = Int("unsigned char", 1, signed=False)
U16 = Int("unsigned short", 2, signed=False)
U32 = Int("unsigned int", 4, signed=False)
U64 = Int("unsigned long long", 8, signed=False)


def pointer(target: CType = VOID, *, const: bool = False) -> Pointer:
    return Pointer(f"{'const ' * const}{target.name} *", 8, target, const)


def _alignment(kind: CType) -> int:
    if isinstance(kind, Struct):
        return max(_alignment(member.type) for member in kind.members.values())
    return _alignment(kind.item) if isinstance(kind, Array) else kind.size


class Headers:
    """Collects declarations, in order, into an Abi."""

    def __init__(self) -> None:
        self.abi = Abi("little", 8)

    def define(self, **constants: int) -> None:
        self.abi.constants.update(constants)

    def typedef(self, name: str, kind: CType) -> CType:
        self.abi.types[name] = kind
        return kind

    def enum(self, name: str, /, **values: int) -> CType:
        self.define(**values)
        return self.typedef(name, Int(name, 4, signed=False, values=values))

    def struct(self, name: str, /, **members: CType) -> CType:
        made = Struct(name, 0)
        for member, kind in members.items():
            offset = made.size + -made.size % _alignment(kind)
            made.members[member], made.size = Member(kind, offset), offset + kind.size
        made.size += -made.size % _alignment(made)
        return self.typedef(name, made)

    def union(self, name: str, /, **members: CType) -> CType:
        made = Struct(name, max(kind.size for kind in members.values()))
        made.members = {member: Member(kind, 0) for member, kind in members.items()}
        made.size += -made.size % _alignment(made)
        return self.typedef(name, made)

    def callback(self, name: str, result: CType, *parameters: CType) -> CType:
        return self.typedef(name, pointer(Function(name, 0, result, list(parameters))))

    def function(self, name: str, result: CType, *parameters: CType) -> None:
        self.abi.functions[name] = Function(name, 0, result, list(parameters))
