"""What must hold of the host and of the product before the first test. Each returns what `hil doctor` says of it."""

import time

from hil.agent.abi import MissingFromSdk
from hil.agent.base import Crashed
from hil.bench import identity
from hil.bench.hardware import Hardware
from hil.board.real import RealBoard
from hil.errors import ConfigError, Hung, ProductFailure
lazy from hil.bench.libraries import loaded_by, require_deployed, require_no_other_copy

_NO_RETURN = "it did not return"  # the witness has seen why, and the next attempt answers for it


def files(bench: Hardware) -> None:
    lab, where = bench.lab, ("benches", bench.name)
    lab.require_build(bench.name)
    lab.require_files(bench.name, "programs", "models", "boards")
    if bench.toolchain:
        building = () if bench.toolchain.prebuilt("hub") else ("sdk.include", "sdk.lib")
        lab.require_files(bench.name, "sdk.deploy", *building)
    try:
        bench.api.check(bench.config)
    except ConfigError as error:
        raise lab.document.mistake(where, error.cause, error.remedy) from None
    for model in bench.models.values():
        if damage := model.unnoticed_damage():
            cause = f"would pass an output that is {damage}, so its comparison proves nothing"
            remedy = "make the tolerances in compare smaller, or check its golden file"
            raise lab.document.mistake((*where, "models", model.name), cause, remedy)


def compiler(bench: Hardware) -> str:
    assert bench.toolchain
    bench.toolchain.hub()
    return "prebuilt" if bench.toolchain.prebuilt("hub") else bench.toolchain.sdk.cc or ""


def headers(bench: Hardware) -> str:
    abi, wanted = bench.abi, bench.api.interface(bench.config)
    assert wanted
    found = abi.names()
    missing = [name for name in (*wanted.functions, *wanted.types, *wanted.constants) if name.split()[-1] not in found]
    lacking = f"; they lack {', '.join(missing)}, so the tests that need those will fail or skip" if missing else ""
    return f"{8 * abi.pointer_size}-bit, {len(abi.functions)} functions{lacking}"


def libraries(bench: Hardware, board: RealBoard, found: dict[str, str]) -> str:
    """Load them, and resolve every symbol at once. Their checksums are added to `found`."""
    try:
        agent = bench.start_agent(board, "check", "export LD_BIND_NOW=1;")
    except Crashed, Hung:
        return _NO_RETURN
    with agent.process:
        loaded = loaded_by(agent, board.agent_path)
    require_deployed(board, loaded, bench.deployed_files, list(bench.abi.functions))
    for program in bench.config.programs.values():
        require_no_other_copy(board, program, bench.deployed_files)
    found |= identity.of_files(board, "library", loaded.libraries)
    missing = [name for name in bench.abi.functions if not agent.has(name)]
    return f"those there lack {', '.join(missing)}" if missing else "every function is there"


def first_call(bench: Hardware, board: RealBoard, uptime: float) -> str:
    # SSH may answer before the start-up scripts have loaded the drivers.
    deadline = time.monotonic() + min(board.config.boot_timeout - uptime, bench.config.ready_timeout)
    while True:
        try:
            bench.api.first_call(bench, board)
        except Crashed, Hung:
            return _NO_RETURN
        except MissingFromSdk as missing:  # the tests that need it will say so
            return str(missing)
        except ProductFailure as refusal:
            if time.monotonic() > deadline:
                cause = f"the API's first call is refused: {refusal}"
                raise ConfigError(cause, "load the SDK's drivers in the board's setup", board=board.name) from refusal
            time.sleep(1)
        else:
            return ""


def models(bench: Hardware, found: dict[str, str]) -> str:
    """The checksums of all that the tests are given are added to `found`."""
    rc = bench.real_rc
    for model in bench.models.values():
        if model.config.on_board and rc.run(["test", "-r", model.path]).returncode:
            remedy = f"mount it in setup, or correct models.{model.name}.on_board"
            raise ConfigError(f"{model.path} is not on the board", remedy, board=rc.name)
    found |= identity.of_inputs(rc, bench.config, bench.agent_build.header_hashes if bench.makes_c_calls else {})
    found |= identity.of_files(rc, "file", bench.api.product_files(bench))
    return ", ".join(bench.models) or "none is listed"
