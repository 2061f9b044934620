"""An installation that a released build fills, and that the current build then takes over.

It is driven through the command line and SQL only, because the test process can import just the current build.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from rowmill.launch.processes import kill_group, spawn
from rowmill.testing.settings import toml_text
from tests.harness import until
from tests.harness.applications import run_sql
from tests.harness.sites import QUICK, ROWMILL, crashes_in, free_ports

ROOT = Path(__file__).parents[2]
# From each version of the stored format to the commit that released it.
RELEASES = {1: "34c515e"}


def extract(commit, folder, *paths):
    """Put these paths of a release into the folder. The clone must have its history."""
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"cannot read the release {commit}; run `git fetch --unshallow`: {archive.stderr}"
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)


def extract_release(commit, folder):
    """Put a release's packages into the folder."""
    extract(commit, folder, "rowmill", "beat", "workers", "registry")
    imported = subprocess.check_output(
        [sys.executable, "-c", "import registry; print(registry.__file__)"],
        env=os.environ | {"PYTHONPATH": str(folder)},
        cwd=folder.parent,
        text=True,
    )
    assert Path(imported.strip()).is_relative_to(folder)
    return folder


# A release refuses the settings that were added after it.
_QUICK_IN_A_RELEASE = {name: value for name, value in QUICK.items() if name != "training_niceness"}


class Installation:
    """Runs the released build until `upgrade` is called. Without `urls`, `rowmill up` starts embedded servers."""

    def __init__(self, release_folder, folder, sim, *, urls=None, application_url=None, env=None, **settings):
        self.sim, self.folder, self.log = sim, folder, folder / "fleet.log"
        self.application_url = application_url
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("ROWMILL_")}
        self._env |= {"PYTHONPATH": str(release_folder), **(urls or {}), **(env or {})}
        self._up = None
        folder.mkdir()
        providers = {"sim": {"base_url": f"{sim.url}/v1"}}
        (folder / "rowmill.toml").write_text(toml_text(_QUICK_IN_A_RELEASE | {"providers": providers} | settings))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._up and self._up.poll() is None:
            try:
                self.stop()
            finally:
                kill_group(self._up)

    def start(self):
        """Run `rowmill up`, which migrates, and wait until the fleet is at work."""
        offset = self.log.stat().st_size if self.log.exists() else 0
        # Two installations that start together would both find the default ports free.
        port, metrics_port = map(str, free_ports(2))
        options = ["--processes", "1", "--port", port, "--metrics-port", metrics_port]
        self._up = spawn([*ROWMILL, "up", *options], self._env, self.log, cwd=self.folder)

        def console_address():
            output = self.log.read_bytes()[offset:].decode()
            assert self._up.poll() is None, output
            return re.search(r"console +(http://[^/]+)/", output)

        self.address = until(console_address, 120, self.log.read_text)[1]
        self.fleet_url = self.cli("url").stdout.strip()

    def stop(self):
        self._up.send_signal(signal.SIGTERM)
        assert self._up.wait(90) == 0, self.log.read_text()

    def upgrade(self):
        """Stop the released fleet if it runs, and start the current one."""
        if self._up.poll() is None:
            self.stop()
        del self._env["PYTHONPATH"]
        self.start()

    def cli(self, *arguments, code=0):
        done = subprocess.run(
            [*ROWMILL, *map(str, arguments)],
            env=self._env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == code, done.stdout + done.stderr + self.log.read_text()[-3000:]
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def apply(self, declarations, *options, code=0):
        """`declarations` is YAML."""
        (self.folder / "pipelines.yaml").write_text(declarations)
        return self.cli("apply", "pipelines.yaml", *options, code=code)

    def sql(self, statement):
        """Run SQL as the application."""
        return run_sql(self.application_url or self.fleet_url, statement)

    def fleet_sql(self, statement):
        """Run SQL as the fleet's role, which can read the targets and the schema rowmill in every release."""
        return run_sql(self.fleet_url, statement)

    def crashes(self):
        return crashes_in(self.log)
