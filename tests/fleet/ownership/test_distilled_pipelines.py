"""Distilling, explaining and erasing, from the command line, under a role that is no superuser."""

import json

import pytest

from tests.harness.topics import topic_pipe


@pytest.mark.system
def test_a_table_is_distilled_and_erased_from_with_the_documented_grants(own_app):
    app, site = own_app, own_app.site
    pipe = topic_pipe(site, 1500)
    app.as_admin(f"ALTER TABLE {pipe.source} OWNER TO {app.owner}")
    (site.folder / "topics.json").write_text(json.dumps(pipe.declaration))
    site.cli("apply", "topics.json", "--enable")
    site.cli("wait", pipe.name)
    pipe.assert_within_tolerance()
    assert site.json("explain", pipe.name, min(pipe.by_student))["answered_by"] == "student"

    student = pipe.distillation.student
    assert f"it is the student of {pipe.name}" in site.cli("models", "show", student).stdout
    learned = pipe.value("SELECT min(grain) FROM rowmill.examples WHERE NOT is_drawn")
    app.sql(f"DELETE FROM {pipe.source} WHERE id = {learned}")
    assert "students" in {removed["what"] for removed in site.json("erase", pipe.source, learned)["removed"]}
