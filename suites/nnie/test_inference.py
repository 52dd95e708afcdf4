"""From a model's file to its top classes."""

import pytest

from hil.agent.view import View
from hil.apis.nnie import Nnie
from hil.errors import Unsupported


def other_than(image: bytes) -> bytes:
    return image[::-1]


@pytest.mark.requirement("NNIE-001", "NNIE-002")
def test_documented_order_names_the_digit(nnie: Nnie, model: View, image: bytes) -> None:
    if nnie.settings.digit is None:
        raise Unsupported("hil does not know which digit the input shows", "add settings.digit")
    task = nnie.task(model)
    nnie.record_buffer(task.buffer)

    (scores,) = nnie.run(task, [image])
    nnie.tear_down()

    ranking = sorted(range(len(scores)), key=lambda digit: -scores[digit])
    nnie.bench.record("top five", ranking[:5])
    assert len(scores) == 10
    assert ranking[0] == nnie.settings.digit and scores[ranking[0]] > scores[ranking[1]]


@pytest.mark.requirement("NNIE-002")
def test_scores_follow_the_image(nnie: Nnie, model: View, image: bytes) -> None:
    task = nnie.task(model)
    first, blank, again = (nnie.run(task, [each]) for each in (image, bytes(len(image)), image))

    assert first == again != blank


@pytest.mark.requirement("NNIE-003", "NNIE-004")
def test_every_segment_is_described_and_has_a_task_size(nnie: Nnie, model: View) -> None:
    count = model.u32NetSegNum
    assert 1 <= count <= len(model.astSeg)

    nnie.call("GetTskBufSize", 1, 0, model, sizes := nnie.sizes(), count)

    for segment in range(count):
        assert 1 <= model.astSeg[segment].u16SrcNum <= 16 and 1 <= model.astSeg[segment].u16DstNum <= 16
        assert sizes[segment] > 0


@pytest.mark.requirement("NNIE-005")
@pytest.mark.parametrize("block", [True, False], ids=["blocking", "polled"])
def test_output_is_there_once_query_says_so(nnie: Nnie, model: View, image: bytes, block: bool) -> None:
    task = nnie.task(model)
    at_once = nnie.run(task, [image], block=block)
    nnie.bench.clock.sleep(0.2)

    assert at_once == nnie.run(task, [image]) and any(at_once[0])


@pytest.mark.requirement("NNIE-006")
def test_recording_the_task_buffer_changes_nothing(nnie: Nnie, model: View, image: bytes) -> None:
    unrecorded = nnie.run(nnie.task(model), [image])
    nnie.record_buffer((task := nnie.task(model)).buffer)

    assert nnie.run(task, [image]) == unrecorded


@pytest.mark.requirement("NNIE-007")
def test_wide_strides_change_nothing(nnie: Nnie, model: View, image: bytes) -> None:
    images = [image, other_than(image)]

    assert nnie.run(nnie.task(model, 2, stride_unit=256), images) == nnie.run(nnie.task(model, 2), images)


@pytest.mark.requirement("NNIE-008")
def test_batch_equals_its_images_run_singly(nnie: Nnie, model: View, image: bytes) -> None:
    images, single = [image, bytes(len(image)), other_than(image)], nnie.task(model)

    assert nnie.run(nnie.task(model, 3), images) == [nnie.run(single, [each])[0] for each in images]


@pytest.mark.requirement("NNIE-015")
def test_segment_with_boxes_answers(nnie: Nnie) -> None:
    """One box, as four 32-bit zeros. If that is accepted, the task must finish."""
    model = nnie.load(nnie.bench.model("roi"))
    kinds = [model.astSeg[at].enNetType for at in range(model.u32NetSegNum)]
    if (roi := nnie.abi.constant("SVP_NNIE_NET_TYPE_ROI")) not in kinds:
        raise Unsupported("the model 'roi' has no segment that takes boxes", "list a detection model under that name")
    task = nnie.task(model, segment=kinds.index(roi), boxes=1)
    box = nnie.shaped_blob(
        nnie.abi.constant("SVP_BLOB_TYPE_S32"), {"u32Width": 4, "u32Height": 1, "u32Chn": 1}, 1, nnie.settings.alignment
    )
    task.control["u32ProposalNum"] = 1
    handle, sources, *rest = nnie.forward_arguments(task)

    if nnie.accepts("one empty box", "ForwardWithBbox", handle, sources, nnie.blobs([box]), *rest):
        nnie.wait(handle.value)
