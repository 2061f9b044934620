"""The pipelines that workers compute in subprocesses, each with the full query that its target must equal."""

from tests.chaos.sql_pipelines import SqlPipe
from tests.harness import models

PACKAGE = "chaos_functions"

_CODE = """
def reverse(body):
    return {"backwards": body[::-1]}
"""
_FUNCTION = {
    "type": "python",
    "function": f"{PACKAGE}:reverse",
    "inputs": {"body": {"column": "body"}},
    "outputs": [{"column": "backwards"}],
}
_PREDICTION = {"type": "predict", "model": "edited", "outputs": [{"column": "is_old"}]}
_FILTER = "mod(id, 20) = 11 AND NOT hidden"

_PIPELINES = {
    "function": (_FUNCTION, "id, backwards", f"SELECT id, reverse(body) FROM messages WHERE {_FILTER}"),
    "predicted": (_PREDICTION, "id, is_old", f"SELECT id, version > 0.5 FROM messages WHERE {_FILTER}"),
}


def create(site):
    """The pipelines by name, enabled."""
    (site.folder / f"{PACKAGE}.py").write_text(_CODE)
    models.store(site.db, "edited", models.threshold_files(0.5, "version"))
    pipes = {
        name: SqlPipe(site, name, {"transform": transform, "filter": _FILTER}, columns, query)
        for name, (transform, columns, query) in _PIPELINES.items()
    }
    for pipe in pipes.values():
        pipe.apply()
    return pipes
