"""The declarations, as the user's compiler reads them from the user's headers."""

from itertools import pairwise

import pytest

from hil.agent.abi import Abi, Array, CType, Function, Int, Pointer
from hil.agent.claims import Declares, claiming
from hil.apis.cascade import Cascade, Err, names
from hil.errors import WrongData

MODE, READER = names.WORK_MODE, "SerializedReadFunc"
TRANSFER = ("MI_IPU_CHN", "MI_U32", f"{names.TRANSFER_DESC} *")
PROTOTYPES = {
    "GetOfflineStaticInfo": (READER, "char *", f"{names.STATIC_INFO} *"),
    "CreateDevice": (f"{names.DEVICE_ATTRIBUTES} *", READER, "char *", MODE),
    "CreateCHN": ("MI_IPU_CHN *", f"{names.CHANNEL_ATTRIBUTES} *", READER, "char *", MODE),
    "SubNetInvoke": ("MI_IPU_CHN", f"{names.INVOKE_PARAMETERS} *", f"{names.RUNTIME_INFO} *", "MI_U32", MODE),
    "QueryRemoteInputBufInfo": ("MI_IPU_CHN", "MI_U32", f"{names.INPUT_DESC} *"),
    "SetRemoteInputBuf": TRANSFER,
    "GetRemoteInputBuf": TRANSFER,
    "DestroyCHN": ("MI_IPU_CHN", MODE),
    "DestroyDevice": (MODE,),
    "RunService": (f"{names.SERVICE_CONFIG} *",),
    "StopService": (),
}
PER_SOC, RESERVE = f"MI_U32[{names.MAX_SOCS}]", "MI_U32[8]"
FIRST_STRUCTS = {
    names.STATIC_INFO: {"u32SocNum": "MI_U32", "u64OfflineModelSize": "MI_U64", "au32VariableBufferSize": PER_SOC},
    names.DEVICE_ATTRIBUTES: {
        "u32SocNum": "MI_U32",
        "au32MaxVariableBufSize": PER_SOC,
        "stIPUDevAttr": "MI_IPU_DevAttr_t",
        "au32Reserve": RESERVE,
    },
    names.POSITION: {"u32OutIndex": "MI_U32", "u64OffsetByBytes": "MI_U64"},
    names.INVOKE_PARAMETERS: {
        "stSubnNetBatchInvokeParam": "MI_IPU_SubNetBatchInvokeParam_t",
        "pstPosition": f"{names.POSITION} *",
        "u32PositionNum": "MI_U32",
    },
}
LATER_STRUCTS = {
    names.SERVICE_CONFIG: {
        "u32MaxWorkThread": "MI_U32",
        "u32PcieId": "MI_U32",
        "u32HeartbeatTimeoutCountThreshold": "MI_U32",
        "s32HeartbeatTimeoutMs": "MI_S32",
        "au32Reserve": RESERVE,
    },
    names.TENSOR_DESC: {"u64TensorBufSize": "MI_U64", "phyTensorAddr": "MI_PHY"},
    names.INPUT_DESC: {"u32TensorCount": "MI_U32", "astInputTensroDesc": f"{names.TENSOR_DESC}[{names.MAX_TENSORS}]"},
    names.LINKLIST_NODE: {"phySrcAddr": "MI_PHY", "phyDstAddr": "MI_PHY", "u64TransferSize": "MI_U64"},
    names.TRANSFER_DESC: {
        "u32LinklistCount": "MI_U32",
        "astTransferLinklist": f"{names.LINKLIST_NODE}[{names.MAX_NODES}]",
    },
}
INTEGERS = {"MI_U32": (4, False), "MI_S32": (4, True), "MI_U64": (8, False)}


def is_a(found: CType, spelling: str, abi: Abi) -> bool:
    """Whether the compiler would take the two types for the same."""
    if spelling.endswith(" *"):
        return isinstance(found, Pointer) and is_a(found.target, spelling[:-2], abi)
    if spelling.endswith("]"):
        item, bound = spelling[:-1].split("[")
        count = int(bound) if bound.isdigit() else abi.constant(bound)
        return isinstance(found, Array) and found.count == count and is_a(found.item, item, abi)
    if spelling == "char":
        return isinstance(found, Int) and found.name == "char"
    if spelling in INTEGERS:
        return isinstance(found, Int) and not found.values and (found.size, found.signed) == INTEGERS[spelling]
    if isinstance(wanted := abi.type(spelling), Pointer) and isinstance(wanted.target, Function):
        return isinstance(found, Pointer) and found.target is wanted.target
    return found is wanted


def fail(message: str, claim: Declares | None) -> None:
    raise claiming(WrongData(message), claim)


def has_type(expression: str, spelling: str) -> Declares:
    return Declares(
        f"__builtin_types_compatible_p(__typeof__({expression}), {spelling})", f"{expression} is {spelling}"
    )


def comes_first(struct: str, first: str, second: str) -> Declares:
    return Declares(f"offsetof({struct}, {first}) < offsetof({struct}, {second})", f"{first} comes before {second}")


def expect_values(abi: Abi, table: dict[str, int]) -> None:
    if wrong := [name for name in table if abi.constants.get(name) != table[name]]:
        condition = f"{wrong[0]} == {table[wrong[0]]}"
        fail(
            "; ".join(f"{name}: expected {table[name]}, got {abi.constants.get(name)}" for name in wrong),
            Declares(condition, condition) if wrong[0] in abi.constants else None,
        )


@pytest.mark.requirement("CAS-HDR-001")
@pytest.mark.parametrize("function", PROTOTYPES)
def test_function_is_declared_as_documented(cascade: Cascade, function: str) -> None:
    if function in names.LATER_FUNCTIONS:
        cascade.require_version_1_1(function)
    declared, expected = cascade.abi.function(names.PREFIX + function), ("MI_S32", *PROTOTYPES[function])
    found = (declared.result, *declared.parameters)

    if len(found) != len(expected) or not all(is_a(*pair, cascade.abi) for pair in zip(found, expected, strict=True)):
        in_c = [*expected[1:]] or ["void"]
        for at, kind in enumerate(declared.parameters[: len(expected) - 1]):  # the document does not rule on const
            in_c[at] = "const " * (isinstance(kind, Pointer) and kind.const) + in_c[at]
        fail(
            f"the result and parameters of {function} differ\n"
            f"  expected: {', '.join(expected)}\n  got:      {', '.join(kind.name for kind in found)}",
            has_type(names.PREFIX + function, f"{expected[0]}({', '.join(in_c)})"),
        )


@pytest.mark.requirement("CAS-HDR-002")
def test_every_function_is_exported(cascade: Cascade) -> None:
    later = () if cascade.bench.api_version == "1.0" else names.LATER_FUNCTIONS

    missing = [name for name in (*names.FIRST_FUNCTIONS, *later) if not cascade.agent.has(names.PREFIX + name)]

    assert missing == []


@pytest.mark.requirement("CAS-HDR-003")
@pytest.mark.parametrize("struct", FIRST_STRUCTS | LATER_STRUCTS)
def test_struct_is_defined_as_documented(cascade: Cascade, struct: str) -> None:
    if struct in LATER_STRUCTS:
        cascade.require_version_1_1(struct)
    members, expected = cascade.abi.struct(struct).members, (FIRST_STRUCTS | LATER_STRUCTS)[struct]

    if (found := sorted(members, key=lambda name: members[name].offset)) != list(expected):
        swapped = [
            pair
            for pair in pairwise(expected)
            if set(pair) <= set(found) and found.index(pair[0]) > found.index(pair[1])
        ]
        fail(
            f"the members of {struct} differ\n  expected: {', '.join(expected)}\n  got:      {', '.join(found)}",
            comes_first(struct, *swapped[0]) if swapped else None,
        )
    for name, spelling in expected.items():
        if members[name].bits or not is_a(members[name].type, spelling, cascade.abi):
            fail(
                f"the type of {struct}.{name} differs\n  expected: {spelling}\n  got:      {members[name].type.name}",
                has_type(f"(({struct} *)0)->{name}", spelling),
            )


@pytest.mark.requirement("CAS-HDR-004")
def test_work_modes_have_their_values(cascade: Cascade) -> None:
    assert isinstance(cascade.abi.type(names.WORK_MODE), Int)
    expect_values(cascade.abi, {names.RC_MODE: 0, names.EP_MODE: 1})


@pytest.mark.requirement("CAS-HDR-005")
def test_codes_have_their_values(cascade: Cascade) -> None:
    absent = names.LATER_CODES if cascade.bench.api_version == "1.0" else ()
    table = {"MI_SUCCESS": 0} | {code.c_name: code.value for code in Err if code not in absent}

    expect_values(cascade.abi, table)
