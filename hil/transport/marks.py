"""Find the processes that hil started, and no others, so that they can be signalled by id.

Each starts with `HIL_JOB=owner.run.job.session` in its environment, which its children inherit. `owner`
stands for this host, user and workdir, which hold the board's lock, so a match from another run was left by a run that
died. A process that has left its session, as a daemon does, meant to stay. Process groups would not do:
without setsid or a terminal, BusyBox cannot make one.
"""

import os
import socket

import xxhash

from hil.storage import user_name

UNOWNED = "lasting"
"""The tag of commands whose children are left alone."""
JOB_AND_SESSION = "read -r job</proc/$$/stat;set -- ${job##*)};job=$$.$4"
"""Shell code that puts the last two parts of a mark in $job."""


def new_tag(workdir: str) -> str:
    """The first two parts."""
    owner = xxhash.xxh32_hexdigest(f"{socket.gethostname()} {user_name()} {workdir}".encode())
    return f"{owner}.{os.urandom(3).hex()}"


def signal_marked(prefix: str, name: str = "KILL", *, but: str = "") -> str:
    """Shell code that signals each process whose mark starts so. It repeats if one could fork meanwhile."""
    passes = "1 2 3" if name in ("KILL", "STOP") else "1"
    marks = rf"cat /proc/[0-9]*/environ|tr '\0' '\n'|grep -F HIL_JOB={prefix}.|{f'grep -vF {but}|' * bool(but)}sort -u"
    return rf"""for _ in {passes};do a=$({marks});[ "$a" ]||break;for m in $a;do
for s in $(grep -l ") . [0-9]* [0-9]* ${{m##*.}} " /proc/[0-9]*/stat);do s=${{s%/*}}
tr '\0' '\n' <$s/environ|grep -qxF $m&&kill -{name} ${{s##*/}};done;done;done 2>/dev/null;:"""


def end_earlier_runs(tag: str) -> str:
    return signal_marked(tag.partition(".")[0], but=tag)
