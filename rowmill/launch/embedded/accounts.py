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
        """Make this account the owner of a tree. The top folder changes last, so an interrupted change is resumed."""
        if folder.stat().st_uid != self.uid:
            for path in [*folder.rglob("*"), folder]:
                os.chown(path, self.uid, self.gid, follow_symlinks=False)


def account_for(data: Path) -> Account | None:
    """Return the account to run as, or None if not root.

    It is never `postgres`, which could read the machine's clusters.
    """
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
    """Return Popen's options. The working folder is /, since PostgreSQL returns to it and ours may be unreadable."""
    return {"cwd": "/"} | ({"user": account.uid, "group": account.gid, "extra_groups": []} if account else {})
