"""A project of dbt's."""

import json
import os
import subprocess

from psycopg.conninfo import conninfo_to_dict

from bench.peers.installs import installed
from bench.stage import require


def made(site, models):
    """From each model's name to its text. Returns a function that runs `dbt run` with further arguments."""
    folder, programs = site.folder / "dbt", installed("dbt", "dbt-core>=1.11,<1.12", "dbt-postgres")
    (folder / "models").mkdir(parents=True)
    given = conninfo_to_dict(site.url)
    target = given | {"type": "postgres", "port": int(given["port"]), "schema": "public", "threads": 2}
    (folder / "profiles.yml").write_text(json.dumps({"bench": {"target": "here", "outputs": {"here": target}}}))
    (folder / "dbt_project.yml").write_text(json.dumps({"name": "bench", "profile": "bench"}))
    for name, text in models.items():
        (folder / f"models/{name}.sql").write_text(text)
    env = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}

    def dbt(*arguments, command="run"):
        done = subprocess.run(
            [programs / "dbt", command, *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        require(done.returncode == 0, f"dbt failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")

    dbt(command="parse")
    return dbt
