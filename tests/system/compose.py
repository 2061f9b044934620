"""docker-compose.yml as Compose resolves it, and its Rowmill services run as plain processes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.system.files import parse_yaml
from tests.system.programs import ROOT, debian, output_of, outside_environment, running

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


def services(env_text=""):
    """With this text in place of the developer's own .env, and with none of their variables."""
    with tempfile.NamedTemporaryFile("w", buffering=1) as env_file:
        print(env_text, file=env_file)
        command = debian("docker-compose"), "--env-file", env_file.name, "--file", ROOT / "docker-compose.yml", "config"
        return parse_yaml(output_of(*command, env={"PATH": os.environ["PATH"]}))["services"]


# Compose 1 prints ports and mounts as strings, and later versions print them as mappings.
def published_on(service):
    return [port.split(":")[0] if isinstance(port, str) else port.get("host_ip") for port in service.get("ports", [])]


def mounts(service):
    """Sources by their path in the container."""
    pairs = [v.split(":")[:2] if isinstance(v, str) else (v["source"], v["target"]) for v in service.get("volumes", [])]
    return {target: source for source, target in pairs}


def instruction(name):
    """The last one of its kind, which is the one that holds in the image."""
    return re.findall(rf"^{name} (.+)$", DOCKERFILE, re.MULTILINE)[-1]


def install_as_the_dockerfile_does(folder):
    """Runs its install step on the files that .dockerignore lets in. Returns the folder of the programs."""
    context, prefix = folder / "src", folder / "opt"
    context.mkdir()
    for name in re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    (step,) = re.findall(r"^RUN (.*pip install.*)$", DOCKERFILE, re.MULTILINE)
    env = outside_environment() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output_of("sh", "-c", step.replace("/opt/rowmill", str(prefix)), cwd=context, env=env)
    return prefix / "bin"


class Container:
    """A service's own command, environment and health check. Only `addresses` and its mounts are replaced."""

    def __init__(self, service, programs, addresses):
        self._service = service
        self._replacements = addresses | mounts(service)
        env = {name: self._local(value) for name, value in service["environment"].items()}
        self._env = env | {"PATH": str(programs)}
        self._folder = self._local(instruction("WORKDIR"))
        self.command = [self._local(word) for word in service["command"]]

    def up(self, log):
        return running(self.command, self._env, log, cwd=self._folder)

    def exec(self, *command):
        return output_of(*command, env=self._env, cwd=self._folder)

    def is_healthy(self):
        form, *check = self._service["healthcheck"]["test"]
        assert form == "CMD"
        command = [self._local(word) for word in check]
        return subprocess.run(command, env=self._env, cwd=self._folder, capture_output=True).returncode == 0

    def _local(self, text):
        # In one pass, so that a replacement is not replaced in its turn.
        pattern = "|".join(rf"(?<!\w){re.escape(old)}(?!\w)" for old in self._replacements)
        return re.sub(pattern, lambda found: str(self._replacements[found[0]]), text)
