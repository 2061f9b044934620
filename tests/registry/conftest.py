from pathlib import Path

import pytest

from registry.kinds.drafts import read_drafts
from tests.harness import Site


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
