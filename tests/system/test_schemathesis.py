"""Generated requests find no server error, and no reply that the OpenAPI document does not describe."""

import sys
from pathlib import Path

import pytest

from tests.system.programs import output_of

pytestmark = [pytest.mark.system, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("of_a_real_pipeline", [False, True])
def test_no_request_makes_the_server_fail(site, of_a_real_pipeline):
    site.start()
    pipe = site.pipe(5)
    pipe.behave({"contains": "row 1", "fault": "refusal"})
    pipe.run()
    (site.folder / "schemathesis.toml").write_text(f'[parameters]\n"path.name" = "{pipe.name}"\n' * of_a_real_pipeline)
    # These would end the run's own token, or the pipeline that it is about.
    left_out = ["revoke_token", *["delete", "put"] * of_a_real_pipeline]
    output_of(
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{site.serve()}/openapi.json",
        f"--header=Authorization: Bearer {site.token()}",
        "--checks=not_a_server_error,response_schema_conformance,content_type_conformance",
        "--phases=fuzzing" if of_a_real_pipeline else "--phases=coverage,fuzzing",
        "--max-examples=15",
        "--seed=1",
        "--generation-database=none",
        "--suppress-health-check=all",
        *(f"--exclude-operation-id={name}" for name in left_out),
        cwd=site.folder,
    )
