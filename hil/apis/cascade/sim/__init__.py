"""Simulated Cascade firmware: this project's reading of the document, and no evidence of what a card does."""

from collections.abc import Mapping
from functools import partial

from hil.apis.cascade.sim import demos, headers
from hil.apis.cascade.sim.fabric import CONDITIONS, Fabric
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.network import BUNDLED
from hil.bench.api import Api
from hil.bench.simulated import SimBench

SETTINGS = {
    "MI_IPU_PCIE_CASCADE_MAX_LINKLIST_CNT": 32,
    "SGS_MULTI_SOC_NUM": 4,
    "MI_IPU_MAX_TENSOR_CNT": 16,
    "eps": 2,
    "channels": 8,
    "dma_alignment": 1,
}


def simulate(api: Api, settings: Mapping[str, int]) -> SimBench:
    fabric = Fabric(settings)
    files: dict[str, bytes] = {}
    models = {}
    for name, network in BUNDLED.items():
        sample = network.sample_input()
        files |= {
            f"{name}.img": network.image,
            f"{name}.input.bin": sample,
            f"{name}.golden.bin": network.reference(sample),
        }
        models[name] = {
            "file": f"{name}.img",
            "input": f"{name}.input.bin",
            "golden": f"{name}.golden.bin",
            "batches": [1, 2, 3],
        }
    return SimBench(
        api,
        headers.declare(settings),
        partial(Firmware, fabric),
        eps=settings["eps"],
        files=files,
        models=models,
        programs={"client": demos.client, "service": demos.service},
        faults={name: partial(fabric.set_condition, name) for name in CONDITIONS},
    )
