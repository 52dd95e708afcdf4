"""Both sides of each limit. No source ties a code to a case, so codes are only recorded."""

import pytest

from hil.agent.pattern import Pattern
from hil.agent.view import View
from hil.apis.nnie import Nnie
from hil.apis.nnie.binding import PAGE, Memory


@pytest.mark.requirement("NNIE-008")
def test_batch_is_1_to_256(nnie: Nnie, model: View) -> None:
    for batch in (0, 1, 256, 257):
        expect = nnie.call if 1 <= batch <= 256 else nnie.refuses
        expect("GetTskBufSize", batch, 0, model, nnie.sizes(), model.u32NetSegNum)


@pytest.mark.requirement("NNIE-009")
@pytest.mark.parametrize("error", [-1, 1], ids=["fewer", "more"])
def test_other_number_of_segments_is_refused(nnie: Nnie, model: View, error: int) -> None:
    nnie.refuses("GetTskBufSize", 1, 0, model, nnie.sizes(), model.u32NetSegNum + error)


@pytest.mark.requirement("NNIE-009")
@pytest.mark.parametrize("count", [0, 17])
@pytest.mark.parametrize("member", ["u32SrcNum", "u32DstNum"])
def test_node_count_out_of_range_is_refused(nnie: Nnie, model: View, member: str, count: int) -> None:
    (task := nnie.task(model)).control[member] = count

    nnie.refuses("Forward", *nnie.forward_arguments(task))


@pytest.mark.requirement("NNIE-010")
def test_null_pointers_are_refused(nnie: Nnie, model: View) -> None:
    nnie.refuses("LoadModel", None, nnie.agent.new("SVP_NNIE_MODEL_S"))
    nnie.refuses("Forward", None, *nnie.forward_arguments(nnie.task(model))[1:])


@pytest.mark.requirement("NNIE-011")
@pytest.mark.parametrize("flaw", ["width", "address"])
@pytest.mark.parametrize("side", ["source", "output"])
def test_flawed_blob_is_refused(nnie: Nnie, model: View, side: str, flaw: str) -> None:
    task = nnie.task(model)
    fields = (task.sources if side == "source" else task.outputs)[0].fields
    if flaw == "width":
        fields["unShape"]["stWhc"]["u32Width"] -= 1
    else:
        fields |= {name: fields[name] + 4 for name in ("u64PhyAddr", "u64VirAddr")}

    nnie.refuses("Forward", *nnie.forward_arguments(task))


def pages(nnie: Nnie, count: int) -> list[Memory]:
    whole = nnie.allocate(count * PAGE)
    return [Memory(whole.physical + at, whole.virtual + at, PAGE) for at in range(0, whole.size, PAGE)]


@pytest.mark.requirement("NNIE-012")
def test_list_of_task_buffers(nnie: Nnie) -> None:
    *buffers, spare = pages(nnie, nnie.settings.task_buffers + 1)
    nnie.refuses("AddTskBuf", spare._replace(size=0).info)

    for buffer in buffers:
        nnie.record_buffer(buffer._replace(virtual=0))

    if nnie.accepts("one task buffer more", "AddTskBuf", spare.info):
        nnie.call("RemoveTskBuf", spare.info)


@pytest.mark.requirement("NNIE-013")
def test_set_up_and_tear_down_use_nothing_up(nnie: Nnie) -> None:
    content = nnie.read_model(nnie.bench.model("digit"))

    for buffer in pages(nnie, nnie.settings.task_buffers + 8):
        nnie.call("LoadModel", content.info, model := nnie.agent.new("SVP_NNIE_MODEL_S"))
        nnie.call("AddTskBuf", buffer.info)
        nnie.call("RemoveTskBuf", buffer.info)
        nnie.call("UnloadModel", model)


@pytest.mark.requirement("NNIE-014")
def test_misuse_does_no_harm(nnie: Nnie, model: View, image: bytes, scores: list[int]) -> None:
    task, (noise, unknown) = nnie.task(model), pages(nnie, 2)
    nnie.record_buffer(task.buffer)
    nnie.agent.fill(noise.virtual, PAGE, Pattern.noise("no model"))
    nnie.flush(noise)

    if nnie.accepts("adding a buffer twice", "AddTskBuf", task.buffer.info):
        nnie.accepts("removing its twin", "RemoveTskBuf", task.buffer.info)
    nnie.accepts("removing an unknown buffer", "RemoveTskBuf", unknown.info)
    nnie.accepts(
        "an unknown handle", "Query", nnie.abi.constant("SVP_NNIE_ID_0"), 0x7FFFFFF0, nnie.agent.new("HI_BOOL"), False
    )
    nnie.accepts("loading noise", "LoadModel", noise.info, nnie.agent.new("SVP_NNIE_MODEL_S"))

    assert nnie.run(task, [image]) == [scores]
