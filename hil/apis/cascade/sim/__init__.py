"""Simulated Cascade firmware: this project's reading of the document, and no evidence of what a card does."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from hil.apis.cascade.sim import demos, headers
from hil.apis.cascade.sim.fabric import CONDITIONS, Fabric
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.network import BUNDLED
from hil.bench.api import Api
from hil.bench.simulated import SimBench
from hil.sim.process import SimProcess

SETTINGS = {
    "MI_IPU_PCIE_CASCADE_MAX_LINKLIST_CNT": 32,
    "SGS_MULTI_SOC_NUM": 4,
    "MI_IPU_MAX_TENSOR_CNT": 16,
    "eps": 2,
    "channels": 8,
    "dma_alignment": 1,
    "least_bench": 0,  # one EP and one plain model, and nothing else
    "first_version": 0,  # API 1.0, with EPs that something else serves
}


def simulate(api: Api, settings: Mapping[str, int]) -> SimBench:
    fabric, full, first_version = Fabric(settings), not settings["least_bench"], settings["first_version"]
    plain = replace(BUNDLED["cascade"], subnets=BUNDLED["cascade"].subnets[:1])
    files: dict[str, bytes] = {}
    models = {}
    for name, whole in (BUNDLED if full else {"cascade": plain}).items():
        network = replace(whole, activations=whole.activations[: settings["MI_IPU_MAX_TENSOR_CNT"]])
        sample = network.sample_input()
        paths = {"file": f"{name}.img", "input": f"{name}.input.bin", "golden": f"{name}.golden.bin"}
        files |= zip(paths.values(), (network.image, sample, network.reference(sample)), strict=True)
        models[name] = {**paths, "batches": [1, 2, 3] if full else [1]}
    bench = SimBench(
        api,
        headers.declare(settings),
        partial(Firmware, fabric),
        eps=["external" if first_version else "agent"] * (settings["eps"] if full else 1),
        files=files,
        models=models,
        programs={"client": demos.client, "service": demos.service} if full else {},
        faults={name: partial(fabric.set_condition, name) for name in CONDITIONS if full},
        destructive=full,
        settings={"single_threaded": not full},
        api_version="1.0" if first_version else None,
    )
    for board in bench.eps if first_version else ():
        demos.service(SimProcess(bench.sim_boards[board.name], "external service"), [])
    return bench
