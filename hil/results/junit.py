"""junit.xml, with one case for each attempt in results.json."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, tostring

from hil.results.model import Attempt, Run

_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def junit_xml(run: Run) -> str:
    attempts, simulated = list(run.tests), run.target == "simulator"
    if failed_boot := run.failed_boot:
        attempts.append(failed_boot)
    elif run.problem or not run.complete:  # or a CI server would show a run that broke off as green
        message = run.problem or "the run did not finish"
        attempts.append(Attempt(id="hil::the run as a whole", outcome="error", message=message))
    counts = Counter(attempt.outcome for attempt in attempts)
    totals = {
        "tests": len(attempts),
        "failures": counts["failed"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    attributes = {name: str(count) for name, count in totals.items()} | {"time": f"{run.duration:.3f}"}
    root = Element("testsuites", attributes, name="hil")
    suite = SubElement(root, "testsuite", attributes, name=run.title, timestamp=run.started)
    properties = SubElement(suite, "properties")
    facts = {
        "target": f"SIMULATED: {run.why_simulated}" if simulated else run.target,
        "complete": run.complete,
        "seed": run.seed,
        **({"build": run.build} if run.build else {}),
    }
    for name, value in facts.items():
        SubElement(properties, "property", name=name, value=str(value))
    for attempt in attempts:
        name = attempt.id.partition("::")[2] + f" (attempt {attempt.attempt})" * (attempt.attempt > 1)
        # The bench is part of the name, so that a CI server never merges two benches' results.
        case = SubElement(
            suite,
            "testcase",
            classname=f"{run.bench}.{attempt.area.replace('/', '.')}",
            name=name,
            time=f"{attempt.duration:.3f}",
        )
        if element := _ELEMENTS.get(attempt.outcome):
            SubElement(
                case, element, message=attempt.cause or attempt.message.partition("\n")[0]
            ).text = attempt.message
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"
