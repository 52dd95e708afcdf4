"""A login that cannot work, with the remedy that fits what the board or its server said."""

import re

from hil.errors import LabError, LinkLost

_NOT_YET = re.compile(r"system is (booting|going down)|bootup in progress", re.IGNORECASE)
_REMEDIES = {
    r"password (has )?expired|password change|change your password|(new|current)\W+(unix )?password": (
        "its password must be changed: do that by hand, and put the new one in boards.yaml"
    ),
    r"account (is |has )?(been )?(temporarily )?(locked|expired|disabled)": "unlock that account, or use another",
    r"account is currently not available": "use an account that has a shell",
}


def refusal(board: str, cause: str, usual_remedy: str) -> LabError:
    """`cause` quotes what was said."""
    if _NOT_YET.search(cause):
        return LinkLost(cause, "if it takes longer to start, raise boot_timeout", board=board)
    fitting = (remedy for words, remedy in _REMEDIES.items() if re.search(words, cause, re.IGNORECASE))
    return LabError(cause, next(fitting, usual_remedy), board=board)
