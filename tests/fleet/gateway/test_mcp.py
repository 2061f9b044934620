"""The MCP server, driven by the official client."""

import json
import sys

import anyio
import mcp
import pytest


def talk(fleet, env, conversation):
    async def run():
        server = mcp.StdioServerParameters(
            command=sys.executable, args=["-m", "rowmill", "mcp"], env=env, cwd=fleet.folder
        )
        async with mcp.Client(server) as client:

            async def use(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else json.loads(result.content[0].text)

            await conversation(client, use)

    anyio.run(run)


@pytest.mark.system
def test_an_assistant_builds_previews_and_deploys_a_pipeline(fleet):
    pipe = fleet.pipe(3)

    async def conversation(client, use):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert max(len(tool.description.encode()) for tool in tools.values()) < 2000
        assert "get_grammar" in tools["create_pipeline"].description
        assert "{{members}}" in (await use("get_grammar"))["grammar"]
        assert "did you mean" in await use("create_pipeline", declaration=pipe.declaration | {"filtr": "true"})
        assert (await use("create_pipeline", declaration=pipe.declaration))["change"] == "created"
        await use("update_pipeline", name=pipe.name, changes={"filter": "id < 3"})
        assert [row["body"] for row in (await use("preview_pipeline", name=pipe.name))["rows"]] == ["row 2", "row 1"]
        assert (await use("estimate_pipeline", name=pipe.name))["calls"] == 2
        assert (await use("deploy_pipeline", name=pipe.name))["generation"] == 2
        assert pipe.name in [each["name"] for each in await use("list_pipelines")]

    talk(fleet, {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token()}, conversation)


@pytest.mark.system
def test_an_assistant_checks_and_runs_a_sql_pipeline(fleet):
    flow = fleet.flow(sql="CREATE OR REFRESH TABLE @t AS SELECT 1 AS one")

    async def conversation(_, use):
        broken = flow.written | {"sql": flow.written["sql"] + "\nFROM nowhere"}
        assert "line 2" in (await use("check_sql_pipeline", written=broken))["problems"][0]
        await use("create_pipeline", declaration=flow.written)
        assert (await use("preview_sql_pipeline", name=flow.name))[0]["rows"] == [["1"]]
        run = flow.ended((await use("run_pipeline", name=flow.name, dry_run=True))["id"])
        assert (await use("get_run", run_id=run.id))["steps"][0]["figures"]["rows_to_write"] == 1

    talk(fleet, {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token()}, conversation)


@pytest.mark.system
def test_it_acts_under_its_tokens_role(fleet):
    pipe = fleet.pipe(1).run()

    async def conversation(_, use):
        assert (await use("get_status", name=pipe.name))["status"] == "running"
        assert (await use("requeue_dead_letters", name=pipe.name, all=True))["requeued"] == 0
        assert "needs the role admin" in await use("preview_pipeline", name=pipe.name)

    talk(fleet, fleet.env | {"ROWMILL_TOKEN": fleet.token("operator")}, conversation)
