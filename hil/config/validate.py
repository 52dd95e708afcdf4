"""Check a document against a schema, and explain a mismatch in the user's terms."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hil.config.document import QUOTE_IT, Document, Location
from hil.errors import ConfigError
from hil.text import did_you_mean


def validate[Model: BaseModel](schema: type[Model], data: object, document: Document, at: Location = ()) -> Model:
    try:
        return schema.model_validate(data, context=document.path.absolute().parent)
    except ValidationError as invalid:
        problems = invalid.errors(include_url=False)
    # A mistyped key also shows as a missing one; the typing mistake is the cause.
    first = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    raise _explain(first, schema, document, at)


def _explain(problem: ErrorDetails, schema: type[BaseModel], document: Document, at: Location) -> ConfigError:
    inner = tuple(part for part in problem["loc"] if part != "[key]")
    location, kind = at + inner, problem["type"]
    if kind == "extra_forbidden":
        key, known = str(inner[-1]), _keys_at(schema, inner[:-1])
        # Inside { }, a slip in the punctuation turns a password, or half of one, into a key. It must not be shown.
        if ":" in key:
            return document.mistake(location[:-1], "has a colon with no space after it", "write key: value")
        if "password" in known and (problem["input"] is None or not key.replace("-", "_").isidentifier()):
            return document.mistake(location[:-1], "has an entry that is not 'key: value'", QUOTE_IT)
        return document.mistake(location, "is not a known key", did_you_mean(key, known))
    if kind == "missing":
        return document.mistake(location[:-1], f"lacks '{location[-1]}'", "add it")
    if kind in ("model_type", "dict_type"):
        return document.mistake(location, "must hold 'key: value' entries", "check the indentation and colons")
    if kind in ("string_type", "path_type"):
        return document.mistake(location, "must be text", QUOTE_IT)
    if kind == "too_short":
        return document.mistake(location, "is empty", "add an entry")
    if kind == "value_error":
        return document.mistake(location, problem["msg"].removeprefix("Value error, "))
    return document.mistake(location, f"is {problem['input']!r}", problem["msg"].replace("Input", "it", 1))


def _keys_at(schema: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        if part in schema.model_fields:
            schema = _section_in(schema.model_fields[str(part)].annotation) or schema
    return list(schema.model_fields)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
