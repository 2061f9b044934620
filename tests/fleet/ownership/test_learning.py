"""Training, serving, evaluating and erasing, from the command line, under a role that is no superuser."""

from pathlib import Path

import pytest

from tests.harness import until

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.system
def test_a_model_is_trained_served_evaluated_and_erased_from(own_app):
    app, site = own_app, own_app.site
    app.sql((EXAMPLES / "retrain/schema.sql").read_text())
    site.cli("apply", EXAMPLES / "retrain", "--enable")
    site.cli("run", "churn_training", "--wait")
    site.cli("apply", EXAMPLES / "predictions", "--enable")
    site.cli("wait", "churn_risk")
    assert app.sql("SELECT count(*) FROM churn_risk") == [(640,)]

    evaluation = site.json("eval", "churn_risk", "--truth", "will_churn=churned", "--min-accuracy", "0.9")
    assert (evaluation["rows"], evaluation["population"]) == (500, 600)

    app.sql("DELETE FROM subscribers WHERE id = 7")
    site.cli("erase", "subscribers", "7")
    assert until(lambda: app.sql("SELECT count(*) FROM churn_risk") == [(639,)])
