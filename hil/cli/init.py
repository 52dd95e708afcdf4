"""`hil init`."""

import json
from argparse import Namespace
from pathlib import Path

from hil.config.editor_schema import json_schema
from hil.errors import ConfigError

TEMPLATE = Path(__file__).parent.parent / "config" / "template.yaml"
SCHEMA_NAME = "boards.schema.json"


def write(options: Namespace) -> int:
    schema = json.dumps(json_schema(), indent=1) + "\n"
    if options.schema:
        print(schema, end="")
        return 0
    path: Path = options.boards
    if path.exists():
        raise ConfigError(f"{path} already exists", "edit it, or name another file with --boards")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(TEMPLATE.read_text())
    if not path.with_name(SCHEMA_NAME).exists():
        path.with_name(SCHEMA_NAME).write_text(schema)
    print(f"Wrote {path}, and {SCHEMA_NAME} for your editor.\nUncomment and edit its example, then run: hil doctor")
    return 0
