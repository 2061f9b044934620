"""Among many pipelines, beat compares them with the catalog less often while nothing changes."""

import pytest

from beat import catalog_checks
from registry.state import pipeline_updates
from tests.harness import until

pytestmark = pytest.mark.system


@pytest.fixture
def checks(site, monkeypatch):
    """One pipeline counts as many."""
    monkeypatch.setattr(catalog_checks, "_PIPELINES_PER_SKIP", 1e-9)
    return catalog_checks.CatalogChecks(site.db)


def found_by(checks):
    checks.check_catalog()
    return checks.take_out_of_date()


def test_a_sign_of_a_change_brings_the_comparison_forward(site, checks, monkeypatch):
    monkeypatch.setattr(catalog_checks, "_MAX_SKIPS", 10**9)
    pipe = site.pipe()
    pipe.apply()
    pipeline_id = site.value("SELECT id FROM rowmill.pipelines")
    assert found_by(checks) == []
    with site.connect() as migration:
        migration.execute(pipe.fill("ALTER TABLE {source} DROP body"))
    assert until(lambda: found_by(checks)) == [pipeline_id]
    # It is found again for as long as no worker has followed the change.
    assert found_by(checks) == [pipeline_id]


def test_a_request_to_compile_again_is_seen_at_the_next_check(site, checks):
    site.pipe().apply()
    pipeline_id = site.value("SELECT id FROM rowmill.pipelines")
    assert found_by(checks) == []
    with site.db.transaction() as tx:
        pipeline_updates.request_recompile(tx, pipeline_id)
    assert found_by(checks) == [pipeline_id]


def test_without_any_sign_every_fifth_check_compares(site, checks, monkeypatch):
    monkeypatch.setattr(catalog_checks, "sql", lambda _: "SELECT 1, 'no statistics'")
    pipe = site.pipe()
    pipe.apply()
    assert found_by(checks) == []
    pipe.sql("ALTER TABLE {source} DROP body")
    assert [bool(found_by(checks)) for _ in range(5)] == [False] * 4 + [True]
