"""Find and end the processes that hil started, and no others.

Each starts with `HIL_JOB=owner.run.group` in its environment. `owner` stands for this host and user, who hold
the board's lock, so a match from another run was left by a run that died. A process that has left its
group, as a daemon does, meant to stay.
"""

import getpass
import os
import socket

import xxhash

UNOWNED = "lasting"


def new_tag() -> str:
    owner = xxhash.xxh32_hexdigest(f"{socket.gethostname()} {getpass.getuser()}".encode())
    return f"{owner}.{os.urandom(3).hex()}"


def sweep_script(tag: str, *, own: bool) -> str:
    """End this run's processes, or those of the owner's earlier runs."""
    return f"""for f in $(grep -ls HIL_JOB={tag if own else tag.split(".")[0]} /proc/[0-9]*/environ);do
d=${{f%/*}};m=$(tr '\\0' '\\n' <$f|grep ^HIL_JOB=);s=$(cat $d/stat);set -- ${{s##*)}}
case $m in {"" if own else f"HIL_JOB={tag}.*);;"}*.$3)kill -9 -$3;;esac;done 2>/dev/null"""
