"""Typed declarations and prompt files, through the client and the command line."""

import pytest

from rowmill import ApiError
from rowmill.declarations import Enrichment, Output, Transform


def test_the_client_takes_typed_declarations_and_the_server_reads_no_file(fleet, client, write):
    pipe, prompt = fleet.pipe(2), write("prompt.txt", "from a file: {{body}}")
    transform = Transform(model=f"sim/{pipe.model}", prompt_file=prompt.resolve(), outputs=[Output(column="echo")])
    typed = Enrichment(name=pipe.name, source=pipe.source, target=pipe.target, trigger="change", transform=transform)
    assert client.create(typed).change == "created"
    client.apply([typed], enable=True)
    pipe.wait().assert_exact(echo="'from a file: ' || body")

    change = {"prompt": None, "prompt_file": str(prompt.resolve())}
    for send in (
        lambda: client.apply([pipe.edit(transform=change).declaration]),
        lambda: client.update(pipe.name, {"transform": change}),
    ):
        with pytest.raises(ApiError, match="never by a server"):
            send()


@pytest.mark.system
def test_apply_runs_a_python_file_and_an_edit_of_the_prompt_file_is_an_edit(fleet, write):
    pipe = fleet.pipe(1, transform={"prompt": None, "prompt_file": "prompt.txt"})
    text = f"from rowmill.declarations import Enrichment\n\npipe = Enrichment(**{pipe.declaration})"
    path = write("pipes.py", text).resolve()
    remote = {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token()}
    write("prompt.txt", "{{bodi}}")
    assert "pipes.py:3: transform.prompt" in fleet.cli("apply", path, env=remote, code=1).stderr
    write("prompt.txt", "{{body}}")
    assert fleet.json("apply", path, "--enable", env=remote)[0]["change"] == "created"
    pipe.wait().assert_exact()
    write("prompt.txt", "again {{body}}")
    assert 'transform.prompt: "{{body}}" -> "again {{body}}"' in fleet.cli("diff", path).stdout
