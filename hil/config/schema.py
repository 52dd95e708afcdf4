"""What boards.yaml may hold. The docstrings become the JSON Schema's descriptions."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from hil.config.written import Expanded

DEFAULT_API = "cascade"


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / os.path.expanduser(path)


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _place_by_name(value: object) -> object:
    return {"place": value} if isinstance(value, str) else value


def _checked(pattern: str, rule: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(rule)
        return value

    return AfterValidator(check)


def _command_line(value: str) -> str:
    shlex.split(value)
    return value


def _keeping_how_it_was_written(value: object, check: ValidatorFunctionWrapHandler) -> object:
    return value if isinstance(value, Expanded) else check(value)


def _one_line(command: str) -> str:
    if "\n" in command.strip():
        raise ValueError("must be one line; make a step of each command")
    if odd := [character for character in command.strip("\n") if not character.isprintable()]:
        raise ValueError(f"holds the invisible character {odd[0]!a}; type a plain space, or remove it")
    return command


def _line_pattern(pattern: str) -> str:
    try:
        if re.search(pattern, ""):
            raise ValueError("matches every line; give words from the lines to ignore")
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error}); put \\ before any of ( ) [ ] + * ?") from None
    return pattern


ShellCommand = Annotated[str, WrapValidator(_keeping_how_it_was_written)]
LoaderLine = Annotated[ShellCommand, AfterValidator(_one_line)]
HostPath = Annotated[Path, AfterValidator(_beside_the_file)]
HostPaths = Annotated[list[HostPath], BeforeValidator(one_or_more)]
BoardPath = Annotated[str, _checked(r"(?s)/.+", "must be an absolute path on the board, such as /tmp/hil")]
Name = Annotated[str, _checked(r"\w[\w.+ -]*", "a name holds letters, digits, spaces and . _ + - only")]
Variable = Annotated[str, _checked(r"[A-Za-z_][A-Za-z0-9_]*", "must be a name of letters, digits and _")]
CommandLine = Annotated[str, AfterValidator(_command_line)]
Lines = Annotated[list[str], BeforeValidator(one_or_more)]
Words = Annotated[list[CommandLine], BeforeValidator(one_or_more)]
Password = Annotated[SecretStr, WithJsonSchema({"type": ["string", "number", "boolean", "null"]})]
Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
AnyCase = BeforeValidator(_lower_case)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class SshConfig(Section):
    host: Annotated[str, _checked(r"\S+", "must be a host name or address, with no spaces")]
    """A host name, an address or an alias from ~/.ssh/config."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: from ~/.ssh/config, else 22."""
    user: str | None = None
    """Default: from ~/.ssh/config, else root."""
    password: Password = SecretStr("")
    """Also unlocks an encrypted key."""
    key: HostPath | None = None
    """A private key file. Default: the SSH agent and the usual files in ~/.ssh."""
    host_key: str | None = None
    """A public key or SHA256 fingerprint to insist on, or `any`. Default: remember the first one seen."""
    jump: str | None = None
    """Jump hosts, written as for `ssh -J`. Default: from ~/.ssh/config."""


def _port_or_url(port: str, info: ValidationInfo) -> str:
    return port if "://" in port else str(_beside_the_file(Path(port), info))


class SerialConfig(Section):
    port: Annotated[str, AfterValidator(_port_or_url)]
    """A device path, best under /dev/serial/by-id, or a socket://, telnet:// or rfc2217:// URL."""
    baud: Annotated[int, Field(ge=300)] = 115200
    user: str = "root"
    password: Password = SecretStr("")
    dtr: bool = True
    """False for adapters that reset the board through DTR."""
    rts: bool = True
    """False for adapters that reset the board through RTS."""
    char_delay: Annotated[float, Field(ge=0, le=1)] = 0
    """Seconds to wait after each byte sent, for a UART that drops characters."""

    @property
    def is_a_device(self) -> bool:
        return "://" not in self.port


class PowerConfig(Section):
    on: ShellCommand
    """A shell command, run on the host."""
    off: ShellCommand
    off_time: Annotated[float, Field(ge=0, le=600)] = 2
    """Seconds that a power cycle leaves the board off."""


class LabgridConfig(Section):
    place: Annotated[str, _checked(r"[^\s-]\S*", "must be the name of a place")]
    coordinator: str | None = None
    """host:port. Default: LG_COORDINATOR."""
    user: str | None = None
    """For SSH and the console. Default: that of the place's network service."""
    password: Password = SecretStr("")
    key: HostPath | None = None
    host_key: str | None = None


class FaultConfig(Section):
    start: ShellCommand
    """A shell command that causes the fault."""
    stop: ShellCommand
    """A shell command that clears it."""
    board: str | None = None
    """The board that runs both. Default: the host."""


class LoaderConfig(Section):
    prompt: Annotated[str, _checked(r".*\S.*", "must be one line of text")] | None = None
    """The whole line of the boot loader's prompt. Default: learn it from U-Boot."""
    countdown: Annotated[str, _checked(r".*\S.*", "must be one line of text")] | None = None
    """Text that it prints as it counts down. Default: U-Boot's."""
    key: Annotated[str, Field(min_length=1)] = " "
    """What stops the countdown: a key, or a word."""
    boot: LoaderLine | None = None
    """The command that boots the board. Default: `boot`, or else `run bootcmd`."""
    skip_countdown: bool = False
    """After each restart that hil makes, stop the countdown and boot at once."""


class PutConfig(Section):
    file: HostPath
    to: Annotated[str, Field(min_length=1)]
    """A path on the board. A relative one starts in the workdir."""


class InstallStep(Section):
    host: ShellCommand | None = None
    """A shell command, run on the host."""
    loader: LoaderLine | None = None
    """A command for the boot loader."""
    board: ShellCommand | None = None
    """A shell command, run on the board."""
    put: PutConfig | None = None
    """A file or folder to copy to the board."""
    expect: Text | None = None
    """Text that the command must print."""
    timeout: Seconds | None = None
    """Seconds allowed for the command. Default: 600, of which a boot loader may be silent for 120."""
    reboots: bool = False
    """Whether this command ends by restarting the board."""

    @property
    def command(self) -> str:
        return self.host or self.loader or self.board or ""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if sum(map(bool, (self.host, self.loader, self.board, self.put))) != 1:
            raise ValueError("needs exactly one of host, loader, board and put; start each step with -")
        if self.put and (self.expect or self.timeout):
            raise ValueError("is a put, which takes no expect or timeout")
        if self.reboots and not (self.board or self.loader):
            raise ValueError("has reboots, which is for board and loader steps")
        return self


class BoardConfig(Section):
    role: Annotated[Literal["rc", "ep"], AnyCase]
    ssh: SshConfig | None = None
    serial: SerialConfig | None = None
    labgrid: Annotated[LabgridConfig, BeforeValidator(_place_by_name)] | None = None
    """A labgrid place, which gives whichever of ssh, serial and power is left out here."""
    service: Annotated[Literal["agent", "program", "external"], AnyCase] = "agent"
    """What serves an EP: hil's agent, `programs.service`, or something that hil does not control."""
    workdir: BoardPath = "/tmp/hil"
    """The only place that hil writes to on the board."""
    env: dict[Variable, Text] = {}
    setup: Annotated[list[ShellCommand], BeforeValidator(one_or_more)] = []
    """Shell commands, run once after each boot."""
    run_prefix: str = ""
    """Put before each deployed program: an emulator, for example."""
    power: PowerConfig | None = None
    install: list[InstallStep] = []
    """The steps that put a build on the board, in order."""
    loader: LoaderConfig = Field(default_factory=LoaderConfig)
    """For a boot loader that differs from U-Boot."""
    version: ShellCommand | None = None
    """A shell command that prints the firmware's version, for the identity."""
    connect_timeout: Seconds = 20
    """Seconds allowed for logging in."""
    boot_timeout: Seconds = 60
    """Seconds allowed from power-on to a login."""
    silence_timeout: Seconds = 10
    """Seconds without an answer after which the board counts as lost."""

    @property
    def has_login(self) -> bool:
        return bool(self.ssh or self.serial or self.labgrid)

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not (self.has_login or (self.role, self.service) == ("ep", "external")):
            raise ValueError("has no way in: give it ssh, serial or labgrid")
        return self


class SdkConfig(Section):
    cc: CommandLine | None = None
    """The C compiler for the boards, as a command line."""
    prebuilt: HostPath | None = None
    """A folder from `hil agent --out`, for a host without the compiler."""
    include: HostPaths = []
    lib: HostPaths = []
    """The link path."""
    cflags: Words = []
    libs: Words = []
    """Libraries to link besides the API's own: `m`, `-lm` or a file."""
    headers: Lines = []
    """For a C API of your own: the headers that declare it."""
    functions: Annotated[list[Variable], BeforeValidator(one_or_more)] = []
    """For a C API of your own: the functions to call."""
    deploy: HostPaths = []
    """Libraries to copy to the boards. Default: use the boards' own."""

    @model_validator(mode="after")
    def _has_an_agent(self) -> Self:
        if not (self.cc or self.prebuilt):
            raise ValueError("needs cc (the boards' C compiler) or prebuilt")
        return self


class CompareConfig(Section):
    dtype: Literal["uint8", "int8", "int16", "int32", "float16", "float32"] = "uint8"
    atol: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """The absolute difference allowed in each element."""
    rtol: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """The difference allowed on top, as a share of the expected value."""
    lengths: list[Annotated[int, Field(ge=1)]] | None = None
    """How many elements of each output count. Default: all, padding included."""


class ModelConfig(Section):
    file: HostPath | None = None
    on_board: BoardPath | None = None
    """Where the model already is on the board, in place of `file`."""
    input: HostPath | None = None
    golden: HostPath | None = None
    timeout: Seconds = 60
    """Seconds allowed for loading the model, and for one inference."""
    batches: list[Annotated[int, Field(ge=1)]] | None = None
    """The batch sizes that the model was compiled for. Default: try 2 and 3, and skip if they are refused."""
    compare: CompareConfig | None = None
    """How outputs are compared. Default: byte for byte."""

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if bool(self.file) == bool(self.on_board):
            raise ValueError("needs either file or on_board")
        if self.golden and not self.input:
            raise ValueError("has a golden file, so it needs the input that gives it")
        return self


class KernelLogConfig(Section):
    ignore: Annotated[list[Annotated[str, AfterValidator(_line_pattern)]], BeforeValidator(one_or_more)] = []
    """Regular expressions. A kernel line that holds a match fails no test."""


class BenchConfig(Section):
    api: Annotated[str, AnyCase] = DEFAULT_API
    api_version: Text | None = None
    """Default: the newest."""
    destructive: bool = False
    """Also run the tests that could corrupt a board."""
    sdk: SdkConfig | None = None
    programs: dict[Name, HostPath] = {}
    models: dict[Name, ModelConfig] = {}
    settings: dict[str, Any] = {}
    """What the API's own page lists."""
    faults: dict[Name, FaultConfig] = {}
    kernel_log: KernelLogConfig = Field(default_factory=KernelLogConfig)
    boards: Annotated[dict[Name, BoardConfig], Field(min_length=1)]
    """EPs are numbered in this order."""
    call_timeout: Seconds = 90
    """Seconds after which a C call counts as hung. Keep it well above the time that heartbeats take to run out."""
    ready_timeout: Seconds = 30
    """Seconds allowed for a service to come up."""
    lock_timeout: Annotated[float, Field(ge=0, le=7 * 86400)] = 600
    """Seconds to wait for another run to release the boards."""

    @model_validator(mode="before")
    @classmethod
    def _own_api_by_its_headers(cls, entries: Any) -> Any:
        own = isinstance(entries, dict) and isinstance(entries.get("sdk"), dict) and "headers" in entries["sdk"]
        return {"api": "capi", **entries} if own else entries

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (count := sum(board.role == "rc" for board in self.boards.values())) != 1:
            raise ValueError(f"needs exactly one board with role rc, and has {count}")
        for name, board in self.boards.items():
            if board.service == "program" and "service" not in self.programs:
                raise ValueError(f"needs programs.service, because {name} has service: program")
        for name, fault in self.faults.items():
            if fault.board and fault.board not in self.boards:
                raise ValueError(f"has no board {fault.board}, which fault {name} names")
        return self


class BoardsFile(Section):
    """The benches of a lab. `${NAME}` reads the environment; paths are relative to this file."""

    benches: dict[Name, BenchConfig] = {}
