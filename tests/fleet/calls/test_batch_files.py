"""What a batch leaves at its provider: nothing, once it has ended or Rowmill is uninstalled."""

from contextlib import closing

import pytest

from tests.fleet.calls.test_batches import BOTH, await_out, is_settled, load
from tests.harness import until
from workers.batches.client import BatchClient


def stored(pipe):
    return pipe.site.sim.stored(pipe.model)


@BOTH
def test_the_rows_and_answers_of_a_collected_batch_are_deleted(fleet, provider):
    pipe = fleet.pipe(10, provider=provider)
    pipe.behave({"contains": "row 3", "fault": "context_length"})
    load(pipe).wait()
    assert (len(pipe.written), pipe.stats["batched"]) == (9, 10)
    until(lambda: stored(pipe) == [])


@pytest.mark.system
def test_the_upload_of_a_batch_that_is_refused_is_deleted(fleet):
    pipe = fleet.pipe(5)
    pipe.behave(batch_create=429, batch_create_times=2)
    load(pipe).wait().assert_exact()
    until(lambda: stored(pipe) == [])


@pytest.mark.system
@BOTH
def test_a_batch_whose_results_are_gone_is_asked_for_again(fleet, provider):
    pipe = fleet.pipe(5, provider=provider)
    pipe.behave(batch_hold=True)
    await_out(load(pipe))
    look_at = "UPDATE rowmill.batches SET look_at = now() + %s::interval WHERE pipeline = %s RETURNING remote_id"

    def is_left_alone():
        if pipe.value("SELECT bool_and(look_at > now() + '1 minute') FROM rowmill.batches WHERE NOT is_collected"):
            return not pipe.value("SELECT count(*) FROM rowmill.leases WHERE kind = 'batch'")
        pipe.sql(look_at, "1 hour", pipe.name)
        return False

    until(is_left_alone)
    pipe.behave()
    with closing(BatchClient(fleet.settings.provider(provider))) as client:
        remote = client.get(pipe.value(look_at, "1 hour", pipe.name))
        assert stored(pipe)
        client.delete_stored(remote, None)
    pipe.sql(look_at, "0", pipe.name)
    pipe.wait().assert_exact()
    until(lambda: is_settled(pipe) and stored(pipe) == [])
    assert pipe.stats["batches"] == 2


@pytest.mark.system
def test_uninstalling_cancels_open_batches_and_deletes_their_files(new_site):
    providers = {"sim": {"api_key_env": "SIM_KEY"}, "claude": {"api": "anthropic"}}
    site = new_site(providers=providers)
    processes = site.start(env={"SIM_KEY": "key"})
    pipes = [site.pipe(10, provider=provider) for provider in providers]
    for pipe in pipes:
        pipe.behave(batch_hold=True, batch_finishes=4)
        await_out(load(pipe))
    for process in processes:
        process.kill()

    refusal = site.cli("uninstall", "--yes", code=1).stderr
    assert "SIM_KEY is not set" in refusal
    assert "--leave-batches" in refusal
    assert site.json("uninstall", "--yes", env={"SIM_KEY": "key"}) == {"deleted": []}
    for pipe in pipes:
        assert ([batch["status"] for batch in pipe.batches], stored(pipe)) == (["cancelled"], [])
    assert site.value("SELECT to_regnamespace('rowmill')") is None


@pytest.mark.system
def test_uninstalling_cancels_or_names_a_batch_whose_id_never_came_back(new_site):
    site = new_site(providers={"sim": {}, "claude": {"api": "anthropic"}})
    processes = site.start()
    with_token, without_token = pipes = [site.pipe(10, provider=provider) for provider in ("sim", "claude")]
    for pipe in pipes:
        pipe.behave(batch_create="hang", batch_create_times=1, batch_hold=True)
        load(pipe)
    until(lambda: all(pipe.batches for pipe in pipes))
    for process in processes:
        process.kill()

    # Anthropic keeps no token with a batch, so one that is still running may be somebody else's.
    assert site.json("uninstall", "--yes")["notes"] == [
        f"a batch of {without_token.name} was being sent to claude; cancel it there if it arrived"
    ]
    assert [pipe.batches[0]["status"] == "cancelled" for pipe in (with_token, without_token)] == [True, False]
