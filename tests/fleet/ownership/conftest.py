from contextlib import contextmanager

import pytest

from registry.operations import migrating
from tests.harness import Site
from tests.harness.applications import Application


@contextmanager
def hosting(servers, folder, **options):
    """An application with a running installation, `site`, beside it."""
    app = Application(servers.postgres, **options)
    with Site(servers, folder, database_url=app.url(app.fleet)) as app.site:
        migrating.migrate(app.site.db)
        assert migrating.make_roles(app.site.db) is None
        app.site.start()
        yield app
        assert app.site.crashes() == []
        assert "cannot set a table's owner" not in app.site.log.read_text()


@pytest.fixture(scope="session")
def app(servers, tmp_path_factory):
    """Shared by the tests that leave its roles and its installation alone."""
    with hosting(servers, tmp_path_factory.mktemp("application")) as shared:
        yield shared


@pytest.fixture
def own_app(request, servers, tmp_path):
    with hosting(servers, tmp_path / "site", **getattr(request, "param", {})) as made:
        yield made
