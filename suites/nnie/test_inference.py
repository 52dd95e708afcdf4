"""From a model's file to its top classes."""

import pytest

from hil.agent.view import View
from hil.apis.nnie import Nnie
from hil.errors import Unsupported


def with_others(image: bytes) -> list[bytes]:
    """Some digits read the same upside down, so a blank one is among them."""
    return [image, bytes(len(image)), image[::-1]]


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
def test_output_is_there_once_query_says_so(
    nnie: Nnie, model: View, image: bytes, scores: list[int], block: bool
) -> None:
    at_once = nnie.run(task := nnie.task(model), [image], block=block)
    nnie.bench.clock.sleep(0.2)

    assert at_once == nnie.scores(task) == [scores]


@pytest.mark.requirement("NNIE-018")
def test_task_that_is_not_instant_does_no_harm(nnie: Nnie, model: View, image: bytes, scores: list[int]) -> None:
    """Query does not block here: nothing says that it would ever return."""
    nnie.fill(task := nnie.task(model), [image])
    nnie.call("Forward", *(arguments := nnie.forward_arguments(task, instant=False)))
    nnie.bench.clock.sleep(0.2)
    core, done = nnie.abi.constant("SVP_NNIE_ID_0"), nnie.agent.new("HI_BOOL")

    if nnie.accepts("Query after bInstant false", "Query", core, arguments[0].value, done, False):
        nnie.bench.record("finished after 0.2 s", bool(done.value))

    assert nnie.run(nnie.task(model), [image]) == [scores]


@pytest.mark.requirement("NNIE-006")
def test_recording_the_task_buffer_changes_nothing(nnie: Nnie, model: View, image: bytes, scores: list[int]) -> None:
    nnie.record_buffer((task := nnie.task(model)).buffer)

    assert nnie.run(task, [image]) == [scores]


@pytest.mark.requirement("NNIE-007")
def test_wide_strides_change_nothing(nnie: Nnie, model: View, image: bytes, scores: list[int]) -> None:
    images = with_others(image)

    wide = nnie.run(nnie.task(model, len(images), stride_unit=256), images)

    assert wide[0] == scores
    assert wide == nnie.run(nnie.task(model, len(images)), images)


@pytest.mark.requirement("NNIE-008")
def test_batch_equals_its_images_run_singly(nnie: Nnie, model: View, image: bytes, scores: list[int]) -> None:
    images, single = with_others(image), nnie.task(model)

    batch = nnie.run(nnie.task(model, len(images)), images)

    assert batch == [scores, *(nnie.run(single, [each])[0] for each in images[1:])]


@pytest.mark.requirement("NNIE-015")
def test_segment_with_boxes_answers(nnie: Nnie) -> None:
    """What the output should be is unknown, but all of it must be written."""
    model = nnie.load(nnie.bench.model("roi"))
    kinds = [model.astSeg[at].enNetType for at in range(model.u32NetSegNum)]
    if (roi := nnie.abi.constant("SVP_NNIE_NET_TYPE_ROI")) not in kinds:
        raise Unsupported("the model 'roi' has no segment that takes boxes", "list a detection model under that name")
    task = nnie.task(model, segment=kinds.index(roi), boxes=1)
    task.control["u32ProposalNum"] = 1
    nnie.spoil_output(task)
    handle, sources, *rest = nnie.forward_arguments(task)

    nnie.call("ForwardWithBbox", handle, sources, nnie.blobs([nnie.box(0, 0, 15, 15)]), *rest)

    nnie.wait(handle.value)
    nnie.scores(task)
