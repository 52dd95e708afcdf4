"""Faults modelled on the bugs that real DMA, PCIe and NPU drivers ship with. Each lies between the obvious examples."""

from hil.apis.cascade.sim.driver_faults.caller_memory import CALLER_MEMORY
from hil.apis.cascade.sim.driver_faults.concurrency import CONCURRENCY
from hil.apis.cascade.sim.driver_faults.counters import COUNTERS
from hil.apis.cascade.sim.driver_faults.history import HISTORY
from hil.apis.cascade.sim.driver_faults.leaks import LEAKS
from hil.apis.cascade.sim.driver_faults.sizes import SIZES

DRIVER_FAULTS = SIZES + HISTORY + COUNTERS + CALLER_MEMORY + CONCURRENCY + LEAKS
