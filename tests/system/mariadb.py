"""Debian's MariaDB, on a socket of its own."""

import getpass
import subprocess
from contextlib import closing, contextmanager

import pymysql

from tests.harness import until
from tests.system.programs import debian


@contextmanager
def running_mariadb(folder, *settings):
    """Gives a function that runs a statement there."""
    options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", "--innodb-log-file-size=8M"]
    subprocess.run(
        [debian("mariadb-install-db"), *options, "--auth-root-authentication-method=normal"],
        check=True,
        capture_output=True,
    )
    log = folder / "server.err"
    options += [f"--log-error={log}", f"--socket={folder}/socket", *settings]

    def run(statement):
        with closing(run.connect(autocommit=True)) as connection:
            (cursor := connection.cursor()).execute(statement)
            return list(cursor.fetchall())

    run.socket = f"{folder}/socket"
    run.connect = lambda **more: pymysql.connect(unix_socket=run.socket, user="root", database="test", **more)
    with subprocess.Popen([debian("mariadbd"), *options], stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: "ready for connections" in (log.read_text() if log.exists() else ""), 60)
            yield run
        finally:
            server.kill()
