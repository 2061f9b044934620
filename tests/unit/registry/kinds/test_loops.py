import pytest

from registry.errors import Invalid
from registry.kinds import deployed_loops, loops
from registry.queue import chains


def test_each_name_comes_after_those_that_it_needs():
    assert loops.in_order({"c": ["b"], "b": ["a"]}, ValueError) == ["a", "b", "c"]


def test_a_loop_is_refused_with_its_names():
    with pytest.raises(ValueError, match=r"\['a', 'c', 'b', 'a'\]"):
        loops.in_order({"a": ["b"], "b": ["c"], "c": ["a"]}, ValueError)


@pytest.fixture
def deploy(monkeypatch):
    def check(name, writers):
        monkeypatch.setattr(chains, "writers", lambda tx: writers)
        deployed_loops.refuse_feeding_loop(None, name)

    return check


def test_a_feeding_loop_is_listed_from_the_deployed_pipeline(deploy):
    with pytest.raises(Invalid, match=r"in a loop: a, b, c$"):
        deploy("a", {"c": ["a"], "b": ["c", "d"], "a": ["b"]})


def test_a_pipeline_may_read_its_own_tables(deploy):
    deploy("a", {"a": ["a", "b"]})


def test_a_loop_among_other_pipelines_does_not_block_a_deployment(deploy):
    deploy("a", {"a": ["b"], "b": ["c"], "c": ["b"]})
