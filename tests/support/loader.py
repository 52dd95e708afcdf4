"""A boot loader that behaves as U-Boot does at its prompt: Enter alone repeats, and Ctrl-C drops the line."""

import re
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class ScriptedLoader:
    """`load NAME` reads a file of `files` into RAM, and `write 800` puts that into `flash`."""

    files: Path
    flash: Path
    prompt: str = "=> "
    banner: str = "U-Boot 2023.01"
    countdown: str = "Hit any key to stop autoboot: "
    key: str = ""
    """Empty for any."""
    has_status: bool = True
    entered: list[str] = field(default_factory=list)
    """Every line that was run."""
    leaves_by: str = ""
    _line: str = ""
    _last: str = ""
    _ram: str = ""
    _status: int = 0

    def start(self):
        self._line = self._last = self._ram = self.leaves_by = ""
        return self.prompt

    def feed(self, keys):
        """Returns what it prints."""
        return "".join(self._press(key) for key in keys.decode("latin-1") if not self.leaves_by)

    def _press(self, key):
        line = self._line
        if key == "\x03":
            self._line = ""
            return f"<INTERRUPT>\r\n{self.prompt}"
        if key == "\x15":
            self._line = ""
            return "\b \b" * len(line)
        if key not in "\r\n":
            self._line += key
            return key
        self._line, self._last = "", line or self._last
        printed = self._run(self._last) if self._last.strip() else ""
        return f"\r\n{printed}" + ("" if self.leaves_by else self.prompt)

    def _run(self, line):
        self.entered.append(line)
        name, *arguments = (line.replace("$?", str(self._status)) if self.has_status else line).split()
        self._status, printed = 0, ""
        if name == "echo":
            printed = " ".join(arguments)
        elif name in ("boot", "reset", "bootm"):
            self.leaves_by, printed = name, "resetting ..." if name == "reset" else ""
        elif name == "load" and arguments and re.fullmatch(r"[\w.]+", arguments[0]):
            if (file := self.files / arguments[0]).is_file():
                self._ram, printed = file.read_text(), f"Filename '{file.name}'.\r\nLoading: ####\r\ndone"
            else:
                self._status, printed = 1, "TFTP error: 'File not found' (1)"
        elif name == "write":
            self.flash.write_text(self._ram if arguments == ["800"] else "damaged")
            printed = "1 blocks written: OK"
        elif name == "false":
            self._status = 1
        else:
            self._status, printed = 1, f"Unknown command '{name}' - try 'help'"
        return f"{printed}\r\n" if printed else ""
