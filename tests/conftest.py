from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.harness")

from registry.kinds.drafts import read_drafts  # noqa: E402
from registry.operations import removal  # noqa: E402
from rowmill import Client  # noqa: E402
from tests.harness import Outside, Servers, Site  # noqa: E402
from tests.harness.repeatability import pytest_configure, pytest_runtest_protocol  # noqa: E402, F401


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Servers.running(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def new_site(servers, tmp_path):
    """Makes installations that have no process yet. Pass `servers=` for tests that break theirs."""
    with ExitStack() as exits:
        sites = []

        def make(*, servers=servers, **options):
            sites.append(exits.enter_context(Site(servers, tmp_path / f"site{len(sites)}", **options)))
            return sites[-1]

        yield make
        assert [line for site in sites for line in site.crashes()] == []


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def own_servers(tmp_path):
    """Name it before `new_site` among a test's arguments, so that it outlives the sites."""
    with Servers.running(tmp_path / "servers") as running:
        yield running


@pytest.fixture(scope="session")
def outside(servers, tmp_path_factory):
    with Outside.running(servers, tmp_path_factory.mktemp("exports")) as running:
        yield running


@pytest.fixture(scope="session")
def _fleet(servers, outside, tmp_path_factory):
    providers = {"azure": {"api": "azure"}, "plain": {"json_mode": True}}
    # Only these model names have a price, so each may be used by one test.
    names = [f"{stem}{n}" for stem, models in (("priced", 100), ("priced_topics", 5)) for n in range(models)]
    prices = {name: {"input": 2, "output": 10, "cached_input": 0.2} for name in names}
    providers |= {"sim": {"prices": prices}, "claude": {"api": "anthropic", "prices": prices}}
    with Site(servers, tmp_path_factory.mktemp("fleet"), providers=providers, **outside.settings) as site:
        site.start(workers=2)
        site.serve()
        yield site


_reported_crashes = []


@pytest.fixture
def fleet(_fleet):
    """An installation with two workers and a beat, shared by the tests that leave its processes alone."""
    yield _fleet
    # Beat checks the tables of disabled pipelines too, so leaving them would slow every later test.
    for (name,) in _fleet.sql("SELECT name FROM rowmill.pipelines"):
        removal.delete(_fleet.db, "test", name)
    assert [process.poll() for process in _fleet.processes] == [None] * 4, _fleet.log.read_text()[-5000:]
    # Each crash fails only one test, or it would hide the other failures.
    unreported = _fleet.crashes()[len(_reported_crashes) :]
    _reported_crashes.extend(unreported)
    assert unreported == []


_priced = count()


@pytest.fixture
def priced(fleet):
    """Makes pipelines on the shared fleet whose model costs $2 and $10 for a million tokens, and $0.20 cached."""
    return lambda rows=0, **options: fleet.pipe(rows, model=f"priced{next(_priced)}", **options)


@pytest.fixture
def client(fleet):
    with Client(fleet.address, fleet.token()) as made:
        yield made


@pytest.fixture(scope="module")
def shared_site(servers, tmp_path_factory):
    """One installation for a module whose tests start no process and bring their own tables."""
    with Site(servers, tmp_path_factory.mktemp("shared")) as site:
        yield site


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into the current folder, which is the test's own."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """The one declaration in a file with this content."""

    def read(content, variables=None):
        (draft,) = read_drafts([write("p.yaml", content)], variables and write("vars.yaml", variables))
        return draft.declaration

    return read
