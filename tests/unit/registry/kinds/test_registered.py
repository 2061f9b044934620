import subprocess
import sys

import pytest

from registry.kinds import registered
from registry.kinds.run_kind import RunKind
from registry.plans import workflow
from rowmill.console.kind_views import KIND_VIEWS, form_of


@pytest.mark.parametrize("name", registered.KINDS)
def test_a_registered_kind_is_known_everywhere(name):
    assert isinstance(registered.load(name), RunKind) == (name in workflow.KINDS)
    assert form_of(name)


def test_nothing_lists_a_kind_that_is_not_registered():
    assert set(workflow.KINDS) <= KIND_VIEWS.keys() == registered.KINDS.keys()


def test_reports_import_no_implementation():
    program = (
        "import sys, rowmill.cli.commands\nrowmill.cli.commands.application()\n"
        "from registry.operations import listing, running, status, versions\n"
        "heavy = ('sqlglot', 'registry.kinds.follow', 'registry.kinds.sql', 'registry.kinds.job')\n"
        "print([name for name in sys.modules if name.startswith(heavy)])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
