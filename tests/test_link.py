"""The console's frame protocol, with no port and no clock: Python against Python, and against the C side."""

import random
import subprocess
import zlib

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from hil.toolchain import C_SOURCES, OWN_FLAGS
from hil.transport.link import Link
from hil.transport.wire import Decoder, encode
from tests.conftest import ROOT, needs_compiler

KEY, BYTE_TIME = 0x12345678, 10 / 115200
KERNEL_LINE = b"[    3.141592] pcie: link retrained\r"
payloads = st.one_of(
    st.binary(max_size=600), st.integers(0, 9000).map(lambda size: random.Random(size).randbytes(size))
)


def mangle(data, chance, rate):
    """Pieces of any size, with bytes lost and flipped, stretches repeated, and kernel lines in between."""
    while data:
        size = chance.randint(1, 400)
        piece, data = bytearray(data[:size]), data[size:]
        if chance.random() < rate:
            at = chance.randrange(len(piece))
            piece[at : at + 1] = chance.choice(
                [b"", bytes([piece[at] ^ 1 << chance.randrange(8)]), KERNEL_LINE + b"\n" + piece[at : at + 1]]
            )
        yield from [bytes(piece)] * chance.choices([0, 1, 2], [rate / 3, 1, rate / 3])[0]


@given(payloads, payloads, st.integers(), st.floats(0, 0.5))
def test_any_split_loss_repeat_or_flip_leaves_both_streams_whole(up, down, seed, rate):
    chance, ends = random.Random(seed), (Link(KEY, BYTE_TIME), Link(KEY, BYTE_TIME, host=False))
    received = [b"", b""]
    ends[0].send(up)
    ends[1].send(down)
    for tick in range(20_000):
        for side in (0, 1):
            for piece in mangle(ends[side].outgoing(tick / 50), chance, rate):
                received[side] += ends[1 - side].receive(piece, tick / 50)[0]
        if len(received[0]) >= len(up) and len(received[1]) >= len(down):
            break
    assert received == [up, down]


@given(st.binary(min_size=1, max_size=200), st.data())
def test_kernel_line_inside_a_frame_costs_neither(payload, data):
    board, host = Link(KEY, BYTE_TIME, host=False), Link(KEY, BYTE_TIME)
    board.send(payload)
    frame = board.outgoing(0)
    at = data.draw(st.integers(0, len(frame)))

    assert host.receive(frame[:at] + KERNEL_LINE + b"\n" + frame[at:], 0) == (payload, [KERNEL_LINE])


@given(payloads)
def test_frames_run_nothing_in_a_shell_and_an_echo_or_old_key_is_ignored(payload):
    host = Link(KEY, BYTE_TIME)
    host.send(payload)
    frames = host.outgoing(0)

    assert not set(frames) & set(b"\r\n\x03\x11\x13")
    assert host.receive(frames, 0)[0] == Link(KEY + 1, BYTE_TIME, host=False).receive(frames, 0)[0] == b""


@given(
    st.lists(st.tuples(st.integers(0, 255), st.lists(st.integers(0, 2**64 - 1), max_size=5), st.binary(max_size=300))),
    st.integers(1, 50),
)
def test_messages_survive_any_split(messages, size):
    data, decoder = b"".join(encode(*message) for message in messages), Decoder()
    assert [found for at in range(0, len(data), size) for found in decoder.feed(data[at : at + size])] == messages


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    program = tmp_path_factory.mktemp("c") / "harness"
    sources = [
        ROOT / "tests/support/harness.c",
        *(C_SOURCES / f"{name}.c" for name in ("link", "pack", "wire", "digest")),
    ]
    strict = ["-g", "-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *OWN_FLAGS, f"-iquote{C_SOURCES}", *strict, *sources, "-o", program], check=True)
    with subprocess.Popen(
        [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env={"ASAN_OPTIONS": "detect_leaks=0"}
    ) as process:
        decoder = Decoder()

        def ask(op, blob=b"", number=0):
            process.stdin.write(encode(op, [number], blob))
            while not (answers := decoder.feed(data := process.stdout.read(65536))):
                assert data, "the C side has died"
            return answers[0][1][0], answers[0][2]

        yield ask
        process.stdin.close()


RESTART, ECHO, PACK, UNPACK, DIGEST, PARSE = range(6)
texts = st.one_of(
    payloads, st.lists(st.sampled_from([b"alpha ", b"\0" * 300, b"\xff\xfe", b"tensor"]), max_size=400).map(b"".join)
)


@needs_compiler
class TestCSide:
    @given(payloads, st.integers(), st.floats(0, 0.4))
    def test_echoes_a_stream_through_damaged_frames(self, harness, payload, seed, rate):
        chance, host, echoed = random.Random(seed), Link(KEY, BYTE_TIME), b""
        harness(RESTART, number=KEY)
        host.send(payload)
        for tick in range(1, 20_000):
            line = harness(ECHO, b"".join(mangle(host.outgoing(tick / 50), chance, rate)), tick * 20_000)[1]
            echoed += b"".join(host.receive(piece, tick / 50)[0] for piece in mangle(line, chance, rate))
            if len(echoed) >= len(payload):
                break
        assert echoed == payload

    @given(texts, st.integers(0, 9))
    def test_compression_agrees_with_zlib(self, harness, text, level):
        assert zlib.decompress(harness(PACK, text)[1], wbits=-15) == text
        assert harness(UNPACK, zlib.compress(text, level, wbits=-15)) == (1, text)

    @given(texts, texts)
    def test_compression_may_refer_to_what_came_before(self, harness, earlier, text):
        packed = harness(PACK, earlier + text, len(earlier))[1]
        assert zlib.decompressobj(-15, zdict=earlier).decompress(packed) == text

    @given(texts, st.integers(1, 70))
    def test_digest_agrees_with_xxhash(self, harness, data, step):
        assert harness(DIGEST, data, step)[0] == xxhash.xxh64_intdigest(data)

    def test_nonsense_is_survived_and_a_bomb_refused(self, harness):
        chance, packed = (
            random.Random(0),
            zlib.compress(b"some text, and some more text" * 40 + bytes(range(256)), wbits=-15),
        )
        for _ in range(1500):
            for op in (ECHO, UNPACK, PARSE):
                harness(
                    op,
                    b"".join(mangle(packed, chance, 1))
                    if chance.random() < 0.5
                    else chance.randbytes(chance.randrange(600)),
                )
        assert harness(UNPACK, zlib.compress(bytes(2**24), wbits=-15))[0] == 0
