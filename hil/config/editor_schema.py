"""The JSON Schema of boards.yaml, for editors."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from hil.config import schema as sections


def json_schema() -> dict[str, Any]:
    """Widened to what the loader takes: `${NAME}` anywhere, one item for a list, nothing for a default."""
    schema, described = sections.BoardsFile.model_json_schema(), _descriptions()
    for section in (schema, *schema["$defs"].values()):
        for key, rule in section["properties"].items():
            notes = {note: rule.pop(note) for note in ("default", "title") if note in rule}
            choices = [rule, {"type": "string", "pattern": r"\$\{"}]
            choices += [rule["items"]] if rule.get("type") == "array" else []
            choices += [{"type": "string"}] * (key == "labgrid") + [{"type": "null"}] * ("default" in notes)
            section["properties"][key] = {**notes, **described.get((section["title"], key), {}), "anyOf": choices}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "patternProperties": {"^x-": {}}}


def _descriptions() -> dict[tuple[str, str], dict[str, Any]]:
    """The docstring under each field. pydantic can read them too, but would do so at every start."""
    classes = [node for node in ast.parse(inspect.getsource(sections)).body if isinstance(node, ast.ClassDef)]
    return {
        (section.name, ast.unparse(field.target)): {"description": ast.literal_eval(text.value)}
        for section in classes
        for field, text in pairwise(section.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
