"""Deploying, rolling back, enabling, backfilling and running act only on the generation that was shown."""

import pytest

from registry.errors import Outdated
from registry.operations import applying, control, versions
from rowmill.cli import backfills, declarations, price_view
from rowmill.cli import control as control_commands
from rowmill.gateway.routes import PREFIX

pytestmark = pytest.mark.system


def edit(pipe, prompt):
    versions.update(pipe.db, "ann", pipe.name, {"transform": {"prompt": prompt}})


def test_the_api_refuses_another_generation_and_changes_nothing(fleet, http):
    pipe, flow = fleet.pipe().run(), fleet.flow(steps=[{"name": "nap", "type": "wait", "duration": "1s"}]).apply()
    edit(pipe, "{{body}}!")
    applying.deploy(pipe.db, "ann", pipe.name)
    edit(pipe, "{{body}}?")
    control.disable(pipe.db, "ann", pipe.name)
    for name, action, body in [
        (pipe.name, "deploy", {"generation": 2}),
        (pipe.name, "enable", {"generation": 3}),
        (pipe.name, "rollback", {"to": 1, "working_generation": 2}),
        (pipe.name, "rollback", {"to": 1, "working_generation": 3, "deployed_generation": 1}),
        (pipe.name, "backfills", {"all": True, "generation": 1}),
        (flow.name, "run", {"generation": 2}),
    ]:
        reply = http().post(f"{PREFIX}/pipelines/{name}/{action}", json=body)
        assert (reply.status_code, reply.json()["error"]["code"]) == (412, "outdated"), action
    status = pipe.status
    assert (status.enabled, status.generation, status.working_generation, flow.runs) == (False, 2, 3, [])


def test_the_client_deploys_the_generation_of_its_diff(fleet, client):
    pipe = fleet.pipe().run()
    edit(pipe, "{{body}}!")
    (shown,) = client.diff_saved(pipe.name).pipelines
    assert (shown.generation, shown.deployed_generation) == (2, 1)
    assert client.deploy(pipe.name, generation=shown.generation).generation == 2


@pytest.mark.parametrize("command", ["deploy", "rollback", "enable", "backfill"])
def test_a_command_refuses_what_was_changed_while_it_asked(fleet, monkeypatch, command):
    def change_meanwhile(*_):
        edit(pipe, "{{body}} unseen")
        if command == "backfill":
            applying.deploy(pipe.db, "ann", pipe.name)

    pipe = fleet.pipe(2)
    if command == "enable":
        versions.save(pipe.db, "ann", [pipe.draft])
    else:
        pipe.run().edit(transform={"prompt": "{{body}}!"}).run().backfill()
        pipe.wait().insert(1)
        edit(pipe.wait(), "{{body}}?")
    monkeypatch.setenv("ROWMILL_URL", fleet.address)
    monkeypatch.setenv("ROWMILL_TOKEN", fleet.token())
    monkeypatch.setattr(price_view, "confirm", change_meanwhile)
    commands = {
        "deploy": declarations.deploy,
        "rollback": declarations.rollback,
        "enable": control_commands.enable,
        "backfill": lambda name: backfills.start(name, everything=True, force=True),
    }
    calls = pipe.calls
    with pytest.raises(Outdated, match="nothing was changed"):
        commands[command](pipe.name)
    assert pipe.calls == calls
