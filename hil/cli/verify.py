"""`hil verify`."""

import json
from argparse import Namespace

from hil.certificate.package import CLAIM, open_package
from hil.certificate.signing import read_public_key
from hil.certificate.verdict import Claim, Finding, Refused, assess
from hil.results.model import RESULTS_FILE, Run
from hil.text import clean
from hil.verdict.parties import Party, exit_code

_LISTED = 10


def describe(finding: Finding, run: Run) -> str:
    lines = [f"{len(finding.passed)} tests passed; {len(finding.not_run)} conditional tests did not run."]
    for title, tests in (("failed", finding.failed), ("waived", finding.waived), ("without a verdict", finding.open)):
        lines += [f"{len(tests)} {title}:"] * bool(tests) + [
            f"  {test}: {why}" for test, why in list(tests.items())[:_LISTED]
        ]
    lines.append(
        f"{len(run.repeated())} tests took more than one attempt; the run was resumed {len(run.resumes)} times."
    )
    return clean("\n".join([*lines, *(f"Note: {note}" for note in (*run.notes, *finding.notes))]))


def verify(options: Namespace) -> int:
    with open_package(options.package, options.key and read_public_key(options.key)) as package:
        run, claim = (
            Run.model_validate_json(package.read(RESULTS_FILE)),
            Claim.model_validate_json(package.read(CLAIM)),
        )
        finding = assess(run, claim.waivers, claim.issued)
        if json.loads(package.read("identity.json")) != run.identity:
            raise Refused("identity.json is not the identity of the results")
        if finding.verdict != claim.verdict:
            raise Refused(f"it claims to be {claim.verdict}, but its results are {finding.verdict}")
        package.read("certificate.html")
    bench = f"bench {run.bench}{run.of_build}"
    print(clean(f"{run.api} {run.api_version} on {bench}, issued {claim.issued} with hil {run.hil_version}"))
    print(describe(finding, run))
    if options.key:
        print(f"Signed by {package.signer}, the key that you gave.")
    else:
        signed = f"It names the key {package.signer}; check that with --key." if package.signer else "It is not signed."
        print(f"The package is unauthenticated: anyone could have made it. {signed}")
    print(f"Intact. Verdict: {finding.verdict}")
    return exit_code(() if finding.conformant else {Party.PRODUCT})
