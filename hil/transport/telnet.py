"""A console server's TCP stream, raw or telnet (RFC 854 and 856). No I/O here.

A telnet server shows itself by opening with a negotiation. hil agrees to binary data, and to the server's echo.
"""

import re

_IAC, _WILL, _WONT, _DO, _DONT = b"\xff", b"\xfb", b"\xfc", b"\xfd", b"\xfe"
_BINARY, _ECHO, _NO_GO_AHEAD = b"\x00", b"\x01", b"\x03"
_AGREED = {_WILL: (_DO, (_BINARY, _ECHO, _NO_GO_AHEAD), _DONT), _DO: (_WILL, (_BINARY, _NO_GO_AHEAD), _WONT)}
_NEGOTIATION = re.compile(rb"\xff[\xfb-\xfe][\x00-\x31]")
_COMMAND = re.compile(
    rb"\xff(?:(?P<byte>\xff)|(?P<verb>[\xfb-\xfe])(?P<option>.)|\xfa.{0,256}?\xff\xf0|[^\xfa-\xff])"
    rb"|(?P<unfinished>\xff(?:[\xfb-\xfe]|\xfa.{0,256})?)\Z",
    re.DOTALL,
)


class Stream:
    def __init__(self, *, is_telnet: bool) -> None:
        self.is_telnet = is_telnet
        self._has_begun = False
        self._held = b""
        self._said: set[bytes] = set()
        self._is_binary = {_WILL: False, _DO: False}
        """What the server sends, and what it takes."""
        self._after_return = False

    def receive(self, data: bytes) -> tuple[bytes, bytes]:
        """Returns the console's bytes, and what must be sent to the server."""
        data, self._held = self._held + data, b""
        replies = []
        if not self._has_begun:
            if data.startswith(_IAC) and len(data) < 3:
                self._held = data
                return b"", b""
            self._has_begun = True
            self.is_telnet |= bool(_NEGOTIATION.match(data))
            replies = [_IAC + _WILL + _BINARY, _IAC + _DO + _BINARY]
        if not self.is_telnet:
            return data, b""

        def take(command: re.Match[bytes]) -> bytes:
            self._held = command["unfinished"] or b""
            if command["verb"] in _AGREED:
                yes, options, no = _AGREED[command["verb"]]
                replies.append(_IAC + (yes if command["option"] in options else no) + command["option"])
                self._is_binary[command["verb"]] |= command["option"] == _BINARY
            return command["byte"] or b""

        text = self._without_padding(_COMMAND.sub(take, data))
        # Saying a thing twice could start an endless exchange.
        new = [reply for reply in dict.fromkeys(replies) if reply not in self._said]
        self._said.update(new)
        return text, b"".join(new)

    def encode(self, data: bytes) -> bytes:
        if not self.is_telnet:
            return data
        data = data.replace(_IAC, _IAC + _IAC)
        return data if self._is_binary[_DO] else data.replace(b"\r", b"\r\0")

    def _without_padding(self, text: bytes) -> bytes:
        """Unless the data is binary, a zero follows each carriage return that stands alone."""
        if self._is_binary[_WILL] or not text:
            return text
        follows_return, self._after_return = self._after_return, text.endswith(b"\r")
        return (text.removeprefix(b"\0") if follows_return else text).replace(b"\r\0", b"\r")
