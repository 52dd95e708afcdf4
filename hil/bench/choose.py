"""Pick the bench for a run, or fall back to the simulator."""

import os
from dataclasses import dataclass

from hil.bench.api import find_api
from hil.bench.base import Bench, Purpose, tell
from hil.config.load import Lab, load_lab
from hil.config.schema import DEFAULT_API
from hil.errors import ConfigError, LabError
lazy from hil.bench import presence
lazy from hil.bench.real import RealBench


@dataclass(frozen=True)
class Wanted:
    boards: str | os.PathLike[str] | None = None
    bench: str | None = None
    via: str | None = None
    sim: bool | None = None
    """None falls back to the simulator on a machine that has never reached a listed bench, and reaches none now."""
    build: str | os.PathLike[str] | None = None


def choose(wanted: Wanted) -> RealBench | str:
    """A bench, not yet connected; or why the simulator is to be used."""
    if wanted.via not in (None, "ssh", "serial"):
        raise ConfigError(f"via is '{wanted.via}'", "use ssh or serial")
    if wanted.sim:
        if wanted.bench or wanted.via or wanted.build is not None:
            raise ConfigError("the simulator cannot go with --bench, --via or --build", "leave one out")
        if wanted.boards:
            load_lab(wanted.boards)  # a wrong file is an error all the same
        return "it was asked for with --sim"
    lab = load_lab(wanted.boards, wanted.build)
    may_fall_back = wanted.sim is None and not wanted.via and wanted.build is None
    if not wanted.bench and not lab.benches:
        reason = (
            f"{lab.document.path} lists no bench"
            if lab.document.lines or lab.document.path.exists()
            else "there is no boards.yaml here"
        )
        if may_fall_back:
            return reason
        raise ConfigError(reason, "`hil init` writes an example; --boards names another file")
    if wanted.bench or (len(lab.benches) == 1 and not may_fall_back):
        return RealBench(lab, wanted.bench or next(iter(lab.benches)), wanted.via)
    if not (candidates := _candidates(lab)):
        reason = f"no board of {', '.join(lab.benches)} is present"
        if lab.unset:
            reason += f" ({', '.join(sorted(set(lab.unset.values())))} not set)"
        if may_fall_back:
            return reason
        raise LabError(reason, "check their power and cables; `hil doctor` tells more")
    benches = (RealBench(lab, name, wanted.via) for name in candidates if len(candidates) > 1)
    chosen = next((bench for bench in benches if bench.lock.try_acquire()), None)
    chosen = chosen or RealBench(lab, candidates[0], wanted.via)
    chosen.was_named = False
    return chosen


def open_bench(wanted: Wanted) -> Bench:
    chosen = choose(wanted)
    if isinstance(chosen, str):
        listed = load_lab(wanted.boards).benches.values()
        simulated = find_api(next((bench.api for bench in listed), DEFAULT_API)).sim_bench()
        simulated.why_simulated = chosen
        tell(f"SIMULATED: {chosen}")
        return simulated
    try:
        chosen.bring_up(Purpose.SCRIPT)
    except BaseException:
        chosen.close()
        raise
    return chosen


def _candidates(lab: Lab) -> list[str]:
    """Those that are wholly there; or else partly; or else dark, but known to this machine."""
    known = [name for name in lab.benches if presence.was_reached(lab, name)]
    if known and len(lab.benches) == 1:
        return known
    present = presence.probe(lab)
    whole = [name for name, boards in present.items() if all(boards)]
    return whole or [name for name, boards in present.items() if any(boards)] or known
