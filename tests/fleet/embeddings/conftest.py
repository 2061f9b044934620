import pytest

from tests.harness import Servers, Site


@pytest.fixture(scope="session")
def pgvector(tmp_path_factory):
    """A running installation whose PostgreSQL has pgvector."""
    with Servers.running(tmp_path_factory.mktemp("pgvector"), with_pgvector=True) as servers:
        providers = {"ollama": {}, "plain": {"embeddings": "float", "max_embedding_texts": 4}}
        with Site(servers, tmp_path_factory.mktemp("vectors"), providers=providers) as site:
            site.start()
            yield site
            assert site.crashes() == []
