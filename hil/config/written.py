"""Text from boards.yaml that remembers how it was written, so that what its variables hold need never be shown."""

from collections.abc import Mapping
from typing import Self


class Expanded(str):
    """The text with each `${NAME}` replaced."""

    written: str
    variables: Mapping[str, str]

    @classmethod
    def of(cls, text: str, written: str, variables: Mapping[str, str]) -> Self:
        expanded = cls(text)
        expanded.written, expanded.variables = written, variables
        return expanded


def as_written(text: str) -> str:
    return text.written if isinstance(text, Expanded) else text


def variables_of(text: str) -> Mapping[str, str]:
    return text.variables if isinstance(text, Expanded) else {}


def without_values(output: str, command: str) -> str:
    """What a command printed, with `${NAME}` wherever it repeats what one of its variables holds."""
    for name, value in sorted(variables_of(command).items(), key=lambda entry: -len(entry[1])):
        if value:
            output = output.replace(value, f"${{{name}}}")
    return output
