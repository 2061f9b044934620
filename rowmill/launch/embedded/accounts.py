"""PostgreSQL refuses to run as root, so root runs it under an existing account that has no privileges."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_USUAL_NOBODY = 65534


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    def take_ownership(self, folder: Path) -> None:
        """Become the owner of a tree. The top goes last, so that an interrupted change is taken up again."""
        if folder.stat().st_uid != self.uid:
            for path in [*folder.rglob("*"), folder]:
                os.chown(path, self.uid, self.gid, follow_symlinks=False)


def account_for(data: Path) -> Account | None:
    """The account to switch to, if any. Not `postgres`, which could read the machine's own clusters."""
    if os.geteuid() != 0:
        return None
    if data.exists() and (existing := data.stat()).st_uid != 0:
        return Account(existing.st_uid, existing.st_gid)
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        return Account(_USUAL_NOBODY, _USUAL_NOBODY)
    return Account(nobody.pw_uid, nobody.pw_gid)


def run_as(account: Account | None) -> dict[str, Any]:
    """Options for Popen. The owner's working folder may be closed to the account, and PostgreSQL returns to it."""
    return {"cwd": "/"} | ({"user": account.uid, "group": account.gid, "extra_groups": []} if account else {})
