"""Every operation of the API has a control in the console, or a stated reason for having none."""

import re
from pathlib import Path

from rowmill import console
from rowmill.gateway.routes import ROUTES

CONSOLE = Path(console.__file__).parent

_FOR_JOBS = "The routes below /pipelines serve jobs too, and the console uses those."
_FOR_FILES = "It takes several declarations from files. The console saves, compares and deploys one at a time."
WITHOUT_A_CONTROL = {
    "save": _FOR_FILES,
    "apply": _FOR_FILES,
    "diff": _FOR_FILES,
    "update": "It is for programs that change one field. The editor saves the whole declaration.",
    "rows": "The Rows tab uses find_rows, which also filters and sorts.",
    "corrections": "The Rows tab uses find_rows, which filters for corrected rows.",
    "wait_step": "It is for scripts. Pages refresh themselves.",
    **dict.fromkeys(("jobs", "create_job", "show_job", "put_job", "delete_job", "run_job", "runs_of_job"), _FOR_JOBS),
}

# The operations that the browser sends to the API, by the file that holds their control. Those that a page calls on
# the server are found in its source.
SENT_BY = {
    "assets/editor/names.js": "connections",
    "assets/editor/properties.js": "put",
    "assets/review/evaluations.js": "evaluate evaluate_against",
    "assets/review/row_drawer.js": "correct clear_correction redo",
    "templates/datasets.html": "pin_dataset unpin_dataset delete_dataset",
    "templates/dialogs/backfill.html": "start_backfill",
    "templates/dialogs/delete.html": "delete",
    "templates/dialogs/deploy.html": "deploy rollback",
    "templates/dialogs/enable.html": "enable",
    "templates/dialogs/run.html": "run",
    "templates/dialogs/upkeep.html": "disable scan",
    "templates/fleet.html": "resume_all",
    "templates/model.html": "approve_model delete_model",
    "templates/parts/backfills.html": "pause_backfill resume_backfill cancel_backfill",
    "templates/parts/group.html": "evaluate_group",
    "templates/parts/pipeline_actions.html": "resume",
    "templates/pipelines.html": "create create_from_template",
    "templates/run.html": "cancel_run",
    "templates/tokens.html": "revoke_token",
}
SENT = [(file, name) for file, names in SENT_BY.items() for name in names.split()]


def test_every_operation_has_a_control_or_a_reason():
    pages = "\n".join(path.read_text() for path in CONSOLE.rglob("*.py"))
    called = set(re.findall(r"\.(?:query|command|every|page)\(\s*(?:\w+,\s*)?(\w+\.\w+)", pages))
    with_a_control = {route.name for route in ROUTES if route.function in called} | {name for _, name in SENT}
    # A model's page offers its files as one download, which `artifact_files` reads part by part.
    with_a_control |= {"model_file_part"} if "artifact_files" in pages else set()
    assert {route.name for route in ROUTES} - with_a_control - WITHOUT_A_CONTROL.keys() == set()
    assert WITHOUT_A_CONTROL.keys() <= {route.name for route in ROUTES}


def test_each_of_those_files_sends_its_operations():
    routes = {route.name: route for route in ROUTES}
    for file, name in SENT:
        route, source = routes[name], (CONSOLE / file).read_text()
        # A control builds its address from parts, but the method and the last fixed word are written out.
        last_word = route.path.rpartition("/")[2]
        assert route.method in source and (last_word.startswith("{") or last_word in source), (file, name)
