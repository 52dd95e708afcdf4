"""Read YAML into plain values, with every scalar as it was typed and the line of every key."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.events import SequenceStartEvent as ListStart

from hil.errors import ConfigError

_LOOKALIKES = {"\xa0": "a no-break space", "\u3000": "a full-width space", "\uff1a": "a full-width colon"}
MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 100_000  # with aliases written out
QUOTE_IT = "if this is text, such as a password, put it in single quotes"

Location = tuple[str | int, ...]


@dataclass
class _Node:
    line: int
    value: str | list[_Node] | dict[str, _Node]
    plain: bool = False
    weight: int = 1


@dataclass
class Document:
    path: Path
    data: object = None
    lines: dict[Location, int] = field(default_factory=dict)

    def mistake(self, location: Location, cause: str, remedy: str = "") -> ConfigError:
        """An error that points at `location`, or at the nearest thing around it that exists."""
        known = next((location[:n] for n in range(len(location), 0, -1) if location[:n] in self.lines), ())
        where = ".".join(map(str, location)) or "the file"
        return ConfigError(f"{self.path}:{self.lines.get(known, 1)}: {where} {cause}", remedy)


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", "check the path") from error
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES // 1024} KiB", "split it into several files")
    document = Document(path)
    try:
        root = _Composer(path).compose(content)
    except MarkedYAMLError as error:
        raise _syntax_error(path, content, error) from None  # the original quotes a line, which may hold a password
    except YAMLError, UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text, or holds a control character", "save it as UTF-8") from None
    document.data = _plain(root, (), document) if root else None
    return document


def _syntax_error(path: Path, content: bytes, error: MarkedYAMLError) -> ConfigError:
    line = error.problem_mark.line + 1
    if "'\\t'" in str(error.problem):
        return ConfigError(f"{path}:{line}: YAML does not allow a tab here", "use spaces")
    first = max(line - 1, 1)  # the parser may notice a line late
    for number, text in enumerate(content.split(b"\n")[first - 1 : line], first):
        if text.lstrip().startswith(b"```"):
            return ConfigError(f"{path}:{number}: ``` is Markdown, not YAML", "remove the lines that start with it")
        for character, name in _LOOKALIKES.items():
            if character.encode() in text.partition(b"#")[0]:
                return ConfigError(f"{path}:{number}: YAML takes {name} for text", "type the plain ASCII character")
    # What the parser quotes from the file could be part of a password.
    problem = re.sub(r"(found|got)( [a-z ]+)? '(?!<).*'", r"\1 something else", str(error.problem))
    if error.context_mark and error.context_mark.line + 1 != line:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return ConfigError(
        f"{path}:{line}: not valid YAML: {problem}",
        "check the indentation, and put single quotes around a value that holds any of : # { } [ ] , @ % \\",
    )


class _Composer:
    """Builds nodes from the parser's events, so that limits apply before any work is done."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._anchors: dict[str, _Node] = {}

    def _refuse(self, line: int, cause: str, remedy: str) -> ConfigError:
        return ConfigError(f"{self._path}:{line}: {cause}", remedy)

    def compose(self, content: bytes) -> _Node | None:
        documents: list[_Node] = []
        open_collections: list[tuple[CollectionStartEvent, list[_Node]]] = []
        for event in YAML(typ="safe", pure=True).parse(content):
            line = event.start_mark.line + 1
            if isinstance(event, CollectionStartEvent):
                open_collections.append((event, []))
                if len(open_collections) > MAX_DEPTH:
                    raise self._refuse(line, f"nested more than {MAX_DEPTH} deep", "check the brackets")
                continue
            if isinstance(event, CollectionEndEvent):
                node = self._collection(*open_collections.pop())
            elif isinstance(event, ScalarEvent):
                node = self._scalar(event, line)
            elif isinstance(event, AliasEvent):
                if event.anchor not in self._anchors:
                    raise self._refuse(line, "a value that starts with * must name an earlier anchor", QUOTE_IT)
                node = self._anchors[event.anchor]
            else:
                continue
            (open_collections[-1][1] if open_collections else documents).append(node)
        documents = [node for node in documents if node.value != ""]
        if len(documents) > 1:
            raise self._refuse(documents[1].line, "a second YAML document starts here", "remove the --- line")
        return documents[0] if documents else None

    def _scalar(self, event: ScalarEvent, line: int) -> _Node:
        if event.tag not in (None, "tag:yaml.org,2002:str") or (event.anchor and not event.value):
            raise self._refuse(line, "YAML gives a leading ! or & a meaning of its own", QUOTE_IT)
        node = _Node(line, event.value, plain=not event.style and not event.tag)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: CollectionStartEvent, children: list[_Node]) -> _Node:
        node = _Node(start.start_mark.line + 1, children, weight=1 + sum(child.weight for child in children))
        if node.weight > MAX_VALUES:
            raise self._refuse(node.line, f"expands to more than {MAX_VALUES} values", "use fewer aliases")
        if not isinstance(start, ListStart):
            node.value = self._mapping(children)
        if start.anchor:
            self._anchors[start.anchor] = node
        return node

    def _mapping(self, children: list[_Node]) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        merged: dict[str, _Node] = {}
        for key, item in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._refuse(key.line, "a key must be a word", QUOTE_IT)
            if key.value in own:
                first = own[key.value].line
                raise self._refuse(key.line, f"'{key.value}' is also on line {first}", "remove or rename one")
            if key.value != "<<":
                own[key.value] = _Node(key.line, item.value, item.plain)
                continue
            for source in item.value if isinstance(item.value, list) else [item]:
                if not isinstance(source.value, dict):
                    raise self._refuse(key.line, "<< merges mappings only", "write <<: *anchor")
                for name, inherited in source.value.items():
                    merged.setdefault(name, inherited)
        return merged | own


def _plain(node: _Node, location: Location, document: Document) -> object:
    document.lines[location] = node.line
    if len(location) > MAX_DEPTH:
        raise document.mistake(location[:2], f"is nested more than {MAX_DEPTH} deep", "use fewer aliases")
    if isinstance(node.value, dict):
        return {key: _plain(item, (*location, key), document) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_plain(item, (*location, index), document) for index, item in enumerate(node.value)]
    nothing = ("",) if location[-1:] == ("password",) else ("", "~", "null", "Null", "NULL")
    return None if node.plain and node.value in nothing else node.value
