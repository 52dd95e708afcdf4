"""How many passes it takes to call a build good, when the failure comes and goes."""

import math

RISK = 0.01
"""That a whole search calls any bad build good."""


def passes_needed(failed: int, tried: int, builds: int) -> int:
    """From what the bad end showed. The risk is shared among all the builds that a search must judge.

    The failure's true rate is not known, only that it gave these counts. So the chance of each further pass is
    taken by Laplace's rule of succession, which allows for every rate that could have given them.
    """
    allowed = RISK / max(math.ceil(math.log2(builds)), 1)
    passes, chance = 0, 1.0
    while chance > allowed:
        chance *= (tried - failed + passes + 1) / (tried + passes + 2)
        passes += 1
    return passes
