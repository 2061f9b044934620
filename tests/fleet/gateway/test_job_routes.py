"""The routes below /jobs serve jobs only."""

import pytest

from rowmill.client.transport import ApiError


def test_a_pipeline_of_another_kind_is_no_job(fleet, client):
    report = fleet.flow(sql="CREATE OR REFRESH TABLE @t AS SELECT 1 AS n")
    report.deploy()
    for operation in client.delete_job, client.show_job, client.run_job, client.runs_of_job:
        with pytest.raises(ApiError, match="that is a pipeline of kind sql"):
            operation(report.name)
    with pytest.raises(ApiError, match="should be job"):
        client.put_job(report.name, report.written | {"description": "edited"})
    with pytest.raises(ApiError, match="should be job"):
        client.create_job(report.written | {"name": f"{report.name}_copy"})
    assert (client.show(report.name)["generation"], len(report.runs)) == (1, 1)


def test_a_job_is_served(fleet, client):
    job = fleet.flow(steps=[{"name": "it", "type": "stop"}])
    client.create_job(job.written)
    assert client.put_job(job.name, job.written | {"description": "edited"}).generation == 2
    assert client.show_job(job.name)["description"] == "edited"
    run = client.run_job(job.apply().name)
    assert [each.id for each in client.runs_of_job(job.name)] == [run.id]
    assert client.delete_job(job.name).deleted
