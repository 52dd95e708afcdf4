"""Scripts that Hypothesis draws. The same seed gives the same ones."""

from collections.abc import Sequence

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st

from hil.suites.cascade.dma import DIRECTIONS
from hil.suites.cascade.script import SLOTS, Script
from hil.suites.cascade.search import Step, step

_STEPS = 25
_SMALL = st.integers(0, 5)
_SLOT = st.integers(0, SLOTS - 1)


def orders[Item](items: Sequence[Item], count: int, seed: int) -> list[list[Item]]:
    return _draw(st.permutations(items), count, seed)


def random_scripts(models: Sequence[str], bad_calls: Sequence[str], count: int, seed: int) -> list[list[Step]]:
    """`models` share one device."""
    device = step(Script.create_device, *models)
    create = st.builds(step, st.just(Script.create_channel), _SLOT, st.booleans(), _SMALL, _SMALL)
    use = st.builds(_use, _SLOT, st.integers(0, 2), st.sampled_from(DIRECTIONS), _SMALL)
    stretches = st.one_of(
        use,
        create.map(lambda made: [device, made]),
        create.map(lambda made: [step(Script.destroy_channel, made.arguments[0]), made]),
        _SLOT.map(lambda slot: [step(Script.destroy_channel, slot)]),
        st.sampled_from(bad_calls).map(lambda name: [step(Script.bad_call, name)]),
        st.sampled_from([[device], [device], [step(Script.destroy_device)]]),
    )
    scripts = st.lists(st.tuples(stretches, use), min_size=_STEPS // 2, max_size=_STEPS // 2)
    return [[each for change, check in drawn for each in change + check] for drawn in _draw(scripts, count, seed)]


def _use(slot: int, variant: int, first: str, seed: int) -> list[Step]:
    return [step(Script.infer, slot, variant), step(Script.transfer, slot, first, seed)]


def _draw[Drawn](strategy: st.SearchStrategy[Drawn], count: int, seed: int) -> list[Drawn]:
    """Hypothesis begins with its simplest examples, so only the last ones are kept."""
    drawn: list[Drawn] = []
    chosen = settings(
        max_examples=count + 10,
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
    return drawn[-count:]
