"""One incremental model in dbt. uv installs dbt apart, since its pins would not fit beside Rowmill's."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from bench.stage import require

PACKAGES = ["dbt-core>=1.11,<1.12", "dbt-postgres"]

_CONFIG = "{{ config(materialized='incremental', unique_key=['day', 'shop'], incremental_strategy='delete+insert') }}\n"
_SINCE = "{% if is_incremental() %} WHERE at >= (SELECT max(day) FROM {{ this }}) {% endif %} GROUP BY"


@contextmanager
def made(site, query):
    """Yields a function that runs `dbt run` with further arguments."""
    folder, uv = site.folder / "dbt", Path(sys.executable).with_name("uv")
    (folder / "models").mkdir(parents=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder / "venv", *PACKAGES]
    subprocess.run(install, check=True)

    given = conninfo_to_dict(site.url)
    target = given | {"type": "postgres", "port": int(given["port"]), "schema": "public"}
    (folder / "profiles.yml").write_text(json.dumps({"bench": {"target": "here", "outputs": {"here": target}}}))
    (folder / "dbt_project.yml").write_text(json.dumps({"name": "bench", "profile": "bench"}))
    (folder / "models/daily.sql").write_text(_CONFIG + query.replace("GROUP BY", _SINCE))
    env = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}

    def dbt(*arguments, command="run"):
        done = subprocess.run(
            [folder / "venv/bin/dbt", command, *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        require(done.returncode == 0, f"dbt failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")

    dbt(command="parse")
    site.sql("CREATE INDEX ON sales (at)")
    yield dbt
