"""Builds for a FakeBoard, whose firmware is a text, and the steps that install them."""

import shlex
from pathlib import Path


def build(name, firmware=None):
    (folder := Path("builds", name)).mkdir(parents=True, exist_ok=True)
    (folder / "firmware").write_text(firmware or name)
    return folder.absolute()


def through_the_loader(board):
    publish = f'cp "${{HIL_BUILD}}/firmware" {shlex.quote(str(board.folder))}/new.img'
    return [{"host": publish}, {"loader": "load new.img"}, {"loader": "write 800"}]


def from_linux(board):
    upload = str(board.folder / "upload")
    write = shlex.join(["cp", upload, str(board.flash)])
    return [{"put": {"file": "${HIL_BUILD}/firmware", "to": upload}}, {"board": write}]


def by_the_host(board):
    """Each install is noted in the file `installs`."""
    flash = shlex.quote(str(board.flash))
    return [{"host": f"cp ${{HIL_BUILD}}/firmware {flash} && basename ${{HIL_BUILD}} >>installs"}]


def installs():
    return Path("installs").read_text().split() if Path("installs").exists() else []


def with_steps(lab, steps, name="rc", **entries):
    """A whole board that has these steps and a `version`, and its entry for boards.yaml."""
    board, entry = lab.whole_board(name, **{"power": True} | entries)
    return board, entry | {"install": steps(board), "version": f"cat {shlex.quote(str(board.running))}"}
