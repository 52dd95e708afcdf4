"""Scripts that Hypothesis draws. The same seed gives the same ones."""

from collections.abc import Sequence

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st

from hil.suites.cascade.dma import DIRECTIONS
from hil.suites.cascade.script import SLOTS, Script
from hil.suites.cascade.search import Step, step

_CHANGES = 10
_SMALL = st.integers(0, 5)
_SLOT = st.integers(0, SLOTS - 1)


def orders[Item](items: Sequence[Item], count: int, seed: int) -> list[list[Item]]:
    return [_draw(st.permutations(items), f"{seed} {turn}") for turn in range(count)]


def random_scripts(models: Sequence[str], bad_calls: Sequence[str], count: int, seed: int) -> list[list[Step]]:
    """`models` share one device."""
    device = step(Script.create_device, *models)
    create = st.builds(step, st.just(Script.create_channel), _SLOT, st.booleans(), _SMALL, _SMALL)
    use = st.builds(_use, _SLOT, st.integers(0, 2), st.sampled_from(DIRECTIONS), _SMALL)
    replace = create.map(lambda made: [step(Script.destroy_channel, made.arguments[0]), made])
    changes = st.one_of(
        create.map(lambda made: [device, made]),
        replace,
        replace.map(lambda steps: [device, *steps]),
        _SLOT.map(lambda slot: [step(Script.destroy_channel, slot)]),
        st.sampled_from(bad_calls).map(lambda name: [step(Script.bad_call, name)]),
        st.tuples(use, create).map(lambda drawn: [step(Script.destroy_device), *drawn[0], device, drawn[1]]),
    )
    script = st.lists(st.tuples(changes, use, use), min_size=_CHANGES, max_size=_CHANGES)
    drawn = (_draw(script, f"{seed} {turn}") for turn in range(count))
    return [[each for parts in one for part in parts for each in part] for one in drawn]


def mixed_inferences(slot: int, largest_batch: int, count: int, seed: str) -> list[Step]:
    """Each parameter is drawn by itself, so that any two values may meet, and may follow any others."""
    batches = st.integers(1, largest_batch).flatmap(
        lambda size: st.lists(st.integers(0, 3), min_size=size, max_size=size)
    )
    parameters = (
        st.sampled_from([None, None, 0, 1, -1]),
        batches,
        st.sampled_from([0, -10, -1, 1, 39]),
        st.sampled_from([None, 0, -1]),
    )
    one = st.builds(step, st.just(Script.infer_with), st.just(slot), *parameters)
    return _draw(st.lists(one, min_size=count, max_size=count), seed)


def _use(slot: int, variant: int, first: str, seed: int) -> list[Step]:
    return [step(Script.infer, slot, variant), step(Script.transfer, slot, first, seed)]


def _draw[Drawn](strategy: st.SearchStrategy[Drawn], seed: str) -> Drawn:
    """One run of Hypothesis gives its simplest example, then a random one, and after that mostly near copies."""
    drawn: list[Drawn] = []
    chosen = settings(
        max_examples=2,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )

    @seeded(seed)
    @chosen
    @given(strategy)
    def keep(example: Drawn) -> None:
        drawn.append(example)

    keep()
    return drawn[-1]
