"""The declarations and scripts in a release's examples/ work unchanged on the current build."""

import subprocess
import sys
import tomllib

import pytest

from registry.settings.model import Settings
from tests.harness.outside import RECIPIENT, Outside
from tests.upgrade.installation import RELEASES, extract

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

# From each pipeline of the folders with a schema to the table that it fills, and its number of rows.
FILLED = {
    "ticket_labels": ("ticket_labels", 3),
    "chat_digests": ("chat_digests", 1),
    "invoices": ("invoices", 2),
    "order_sizes": ("order_sizes", 3),
    "revenue_per_day": ("revenue_per_day", 3),
    "shop_reports": ("best_customers", 2),
    "refunds_by_day": ("refunds_by_day", 1),
}


@pytest.fixture(params=RELEASES.values())
def examples(request, tmp_path):
    extract(request.param, tmp_path, "examples")
    return tmp_path / "examples"


def test_the_pipelines_fill_their_tables_and_the_scripts_run(examples, new_site):
    site = new_site(providers={"openai": {"api_key_env": "", "prices_from": "openai"}})
    site.start()
    folders = [schema.parent for schema in examples.glob("*/schema.sql")]
    for folder in folders:
        site.sql((folder / "schema.sql").read_text())

    site.cli("apply", *folders, "--vars", examples / "vars.yaml", "--enable")
    site.sql("UPDATE purchases SET amount = 36 WHERE is_refunded")

    assert {pipeline["name"] for pipeline in site.json("list")} == FILLED.keys()
    for name, (table, rows) in FILLED.items():
        site.cli("wait", name)
        assert site.value(f"SELECT count(*) FROM {table}") == rows, name

    env = site.env | {"ROWMILL_URL": site.serve(), "ROWMILL_TOKEN": site.token()}

    def script(name, *arguments):
        command = [sys.executable, examples / "scripts" / name, *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    declaration = examples / "tickets/ticket_labels.yaml"
    declaration.write_text(declaration.read_text().replace("Label this", "Classify this"))
    site.cli("apply", declaration, "--vars", examples / "vars.yaml")
    assert "3 rows, 0 dead letters" in script("backfill_and_wait.py", "ticket_labels", "--max-usd", "1")
    assert script("requeue_by_error.py", "ticket_labels", "timeout") == "0 requeued; 0 dead letters are left\n"
    assert "ticket_labels" in script("report_spend.py")


def test_the_jobs_load_their_tables_and_send_their_emails(examples, new_site, servers, tmp_path):
    assert Settings.parse(tomllib.loads((examples / "jobs/rowmill.toml").read_text())).connections.keys() == {"shop"}
    # The shared `outside` has a table of this name for other tests.
    with Outside.running(servers, tmp_path) as outside:
        outside.sql("CREATE TABLE shipments (id int PRIMARY KEY, carrier text, weight numeric, updated_at timestamptz)")
        outside.sql("INSERT INTO shipments VALUES (1, 'post', 1.5, now())")
        outside.publish("/prices.csv", "sku,price\n0001,2.5\n")
        site = new_site(**outside.settings)
        (tmp_path / "vars.yaml").write_text(f"RECIPIENT: {RECIPIENT}\nPRICE_LIST: {outside.url}/prices.csv\n")

        site.cli("apply", examples / "jobs", "--vars", tmp_path / "vars.yaml", "--enable")
        # A run that the schedule has just started would make the test's own a skipped run.
        site.sql("UPDATE rowmill.pipelines SET next_firing_at = NULL")
        site.start()
        for name in "incremental_load", "table_from_a_file":
            site.cli("run", name, "--wait")

        assert site.sql("SELECT id, carrier FROM shipments") == [(1, "post")]
        assert site.sql("SELECT sku, price FROM prices") == [("0001", 2.5)]
        subjects = {mail["Subject"] for mail in outside.mails}
        assert subjects == {"incremental_load wrote 1 shipments", "table_from_a_file changed 1 prices"}
