from contextlib import ExitStack

import pytest

from tests.harness.applications import Application
from tests.upgrade.installation import RELEASES, Installation, extract_release


@pytest.fixture(scope="session", params=RELEASES.values())
def release_folder(request, tmp_path_factory):
    return extract_release(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture
def released(release_folder, servers, tmp_path):
    """Makes running installations of the released build.

    By default one has a database of its own, an application that owns it, and the grants of docs/deployment.md.
    """
    with ExitStack() as exits:
        made = []

        def make(*, embedded=False, **settings):
            app = None if embedded else Application(servers.postgres)
            if app:
                urls = {"ROWMILL_DATABASE_URL": app.url(app.fleet), "ROWMILL_REDIS_URL": servers.redis.url}
                settings |= {"application_url": app.url(app.owner), "urls": urls}
            folder = tmp_path / f"installation{len(made)}"
            made.append(exits.enter_context(Installation(release_folder, folder, servers.sim, **settings)))
            made[-1].application = app
            made[-1].start()
            return made[-1]

        yield make
        assert [line for installation in made for line in installation.crashes()] == []
