"""Timing in turn, and the table of figures."""

import statistics
import time
from collections.abc import Callable, Mapping

Work = Callable[[], object]
missed: list[str] = []


def seconds(*steps: Work) -> float:
    begun = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - begun


def in_turn(
    contenders: Mapping[str, Work], rounds: int, batch: int = 1, before: Work = lambda: None
) -> dict[str, float]:
    """Median seconds. Taking turns spreads the machine's moods evenly; the first round only warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            before()
            times[name] += [seconds(work) for _ in range(batch)]
    return {name: statistics.median(each[batch:]) for name, each in times.items()}


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int, before: Work) -> dict[str, float]:
    """As `in_turn`, for long work that times itself and needs no warming up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            before()
            times[name].append(work())
    return {name: statistics.median(each) for name, each in times.items()}


def span(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Work | hil | Others | Target | |\n|---|---|---|---|---|", flush=True)


def row(work: str, ours: str, others: str = "", target: str = "", met: bool | None = None) -> None:
    if met is False:
        missed.append(work)
    print(
        f"| {work} | {ours} | {others} | {target} | {'' if met is None else 'met' if met else '**missed**'} |",
        flush=True,
    )


def timed_row(work: str, times: Mapping[str, float], *targets: tuple[str, float]) -> None:
    """Each target is a rival, and how many times as fast as it hil must be."""
    others = "; ".join(f"{name} {span(value)}" for name, value in times.items() if name != "hil")
    ratios = [(rival, wanted, times[rival] / times["hil"]) for rival, wanted in targets]
    text = "; ".join(f"{ratio:.3g}x the speed of {rival} (wanted {wanted:.2g}x)" for rival, wanted, ratio in ratios)
    row(work, span(times["hil"]), others, text, all(ratio >= wanted for _, wanted, ratio in ratios) if ratios else None)
