"""The demo leaves distillation out where it cannot be shown, and says how to see it."""

import pytest

from registry.learning import extra
from rowmill.demo.main import pipeline_files


@pytest.mark.parametrize(
    ("has_extra", "is_simulated", "advice"),
    [(True, True, ""), (False, True, "pip install 'rowmill[ml]'"), (True, False, "without --model")],
)
def test_distillation_needs_the_extra_and_the_simulator(monkeypatch, capsys, has_extra, is_simulated, advice):
    monkeypatch.setattr(extra, "find_spec", lambda module: module if has_extra else None)
    names = {file.stem for file in pipeline_files(is_simulated=is_simulated)}
    assert ("ticket_sentiment" in names, "ticket_team" in names) == (True, not advice)
    printed = capsys.readouterr().out
    assert (advice in printed, len(printed.splitlines())) == (True, 1 if advice else 0)
