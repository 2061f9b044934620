"""Searching, the index, and changing the model."""

from functools import partial

import httpx
import pytest

from registry.errors import RowmillError
from registry.operations import applying, model_checks, preview, trying
from rowmill import ApiError, Client
from tests.fleet.ownership.conftest import hosting
from tests.harness import until
from tests.harness.embeddings import document

pytestmark = pytest.mark.system

TEXTS = ["my card is lost", "the app crashes at login", "a lost parcel", "refund for a card fee"]


@pytest.fixture(params=["fleet", "pgvector"])
def either(request):
    return request.getfixturevalue(request.param)


def filled(site, **options):
    pipe = site.embeddings(**options)
    for id_, text in enumerate(TEXTS, 1):
        pipe.put(id_, text)
    return pipe


def index_definitions(pipe):
    return pipe.sql(
        "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = '{target}'::regclass AND indisvalid"
        " AND pg_get_indexdef(indexrelid) ~ 'USING hnsw'"
    )


def test_a_search_gives_the_nearest_passages_that_meet_its_condition(either):
    pipe = filled(either).run()
    found = pipe.search("lost card")
    assert (found[0].key, found[0].passage, len(found)) == (1, TEXTS[0], 4)
    assert [match.distance for match in found] == sorted(match.distance for match in found)
    assert [match.key for match in pipe.search("lost card", where="id IN (2, 3) AND body LIKE '%a%'")] == [3, 2]
    assert pipe.texts == 5
    for where, message in ("nothing = 1", "where: .*no column"), ("1 / (id - 1) > 0", "division by zero"):
        with pytest.raises(RowmillError, match=message):
            pipe.search("lost card", where=where)


def test_every_interface_searches(fleet, client):
    pipe = filled(fleet, provider="azure").run()
    (by_command,) = fleet.json("search", pipe.name, "crashes", "--limit", 1, "--where", "id > 1")
    assert by_command == {"key": 2, "position": 1, "passage": TEXTS[1], "distance": pytest.approx(0.55, abs=0.3)}
    assert TEXTS[1] in fleet.cli("search", pipe.name, "crashes").stdout
    assert client.search(pipe.name, "crashes", limit=1)[0].key == 2
    with Client(fleet.address, fleet.token("reviewer")) as reviewer:
        assert reviewer.search(pipe.name, "crashes")
        with pytest.raises(ApiError, match="admin"):
            reviewer.search(pipe.name, "crashes", where="note IS NULL")
    other = fleet.pipe().run()
    assert "keeps no embeddings" in fleet.cli("search", other.name, "crashes", code=1).stderr


def test_a_draft_is_previewed_and_tried_and_its_vectors_are_not_bought_again(fleet):
    pipe = filled(fleet, transform={"split": {"max_characters": 120}})
    pipe.put(5, document([1, 2]))
    pipe.apply(enable=False)
    shown = preview.preview(fleet.db, pipe.name)
    assert [row["position"] for row in shown.rows if row["id"] == 5] == [1, 2]
    assert (len(shown.request["input"]), shown.request["encoding_format"]) == (6, "base64")
    assert trying.try_rows(fleet.db, "test", pipe.name).failed == 0
    assert pipe.estimate(all=True).calls == 0
    pipe.run().assert_exact()
    assert trying.try_rows(fleet.db, "test", pipe.name).compared == 5
    assert pipe.texts == 6
    for calls in 1, 2:
        (check,) = model_checks.call_models(fleet.db, "test")
        assert (check.level, pipe.texts) == ("ok", 6 + calls)


@pytest.mark.parametrize("provider", ["ollama", "plain"])
def test_other_servers_are_asked_in_their_own_way_and_cut_nothing(pgvector, provider):
    pipe = pgvector.embeddings(10, provider=provider)
    pipe.put(11, "long " * 100)
    pipe.behave(record=True, context_tokens=50)
    pipe.run().assert_exact("id < 11")
    assert [(letter.key, "too long" in letter.error) for letter in pipe.letters] == [(11, True)]
    assert {call["path"] for call in pipe.recorded} == {"/api/embed" if provider == "ollama" else "/v1/embeddings"}
    assert provider == "ollama" or max(len(call["body"]["input"]) for call in pipe.recorded) == 4


@pytest.mark.parametrize(("dimensions", "indexed"), [(None, "(embedding vector_"), (3072, "halfvec(3072)")])
def test_the_index_is_built_after_the_first_load_and_a_filter_still_finds_enough(pgvector, dimensions, indexed):
    pipe = pgvector.embeddings(300, transform={"dimensions": dimensions})
    pipe.behave({"fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"])
    assert index_definitions(pipe) == []
    pipe.behave()
    ((definition,),) = until(lambda: index_definitions(pipe))
    assert indexed in definition
    assert pipe.column_type == f"vector({dimensions or 256})"
    assert pipe.search("row 17", limit=1)[0].key == 17
    assert len(pipe.search("row 17", where="id % 100 = 0")) == 3


def test_the_build_of_the_index_blocks_no_write_and_gives_way_to_a_migration(pgvector):
    pipe = pgvector.embeddings(5, transform={"dimensions": 16})
    is_building = "SELECT count(*) FROM pg_stat_progress_create_index WHERE relid = '{target}'::regclass"
    with pgvector.connect() as reader:
        # A concurrent build waits for older snapshots.
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        pipe.run()
        until(lambda: pipe.value(is_building))
        pipe.insert(1)
        pipe.wait().assert_exact()
        pipe.sql("SET LOCAL lock_timeout = '20s'; ALTER TABLE {target} ADD COLUMN note text")
    until(lambda: index_definitions(pipe))
    assert pipe.value("SELECT count(*) FROM pg_index WHERE indrelid = '{target}'::regclass") == 3


@pytest.mark.parametrize("declared", [{}, {"dimensions": 100}])
def test_an_unusual_length_works_on_any_build_of_pgvector(pgvector, declared):
    pipe = filled(pgvector, transform=declared)
    pipe.behave(dimensions=100)
    assert pipe.run().search(TEXTS[1])[0].key == 2
    step = pipe.value("SHOW rowmill.pgvector_step")
    assert pipe.column_type == ("vector(100)" if step == "1" else "real[]")


def test_searches_use_one_model_while_it_is_changed_and_a_rollback_is_free(either):
    pipe = filled(either, transform={"split": {"max_characters": 120}})
    pipe.put(5, document([1, 2]))
    before = pipe.run().search("lost card", limit=3)
    old_model, pipe.model = pipe.model, f"{pipe.model}_new"
    pipe.behave({"contains": "parcel", "fault": "hold"})
    pipe.edit(transform={"model": f"sim/{pipe.model}", "dimensions": 32}, advanced={"rows_per_call": 2}).apply()
    until(lambda: pipe.stats["held"] and pipe.value("SELECT count(_next_embedding) FROM {target}"))
    pipe.put(5, document([3, 1, 2]))
    until(lambda: (5, 3) in pipe.written)
    assert pipe.search("lost card", limit=3) == before
    assert pipe.sql("SELECT DISTINCT cardinality(embedding::real[]) FROM {target} WHERE position > 1") == [(256,)]

    pipe.behave()
    pipe.wait().assert_exact()
    assert pipe.search(TEXTS[2])[0].distance == pytest.approx(0, abs=1e-6)
    assert pipe.column_type == "real[]" or len(index_definitions(pipe)) == 1

    pipe.model = old_model
    pipe.edit(transform={"model": f"sim/{old_model}", "dimensions": None})
    applying.rollback(either.db, "test", pipe.name, 1)
    pipe.wait().assert_exact()
    assert pipe.texts == 8


def test_a_role_that_is_no_superuser_uses_pgvector_in_a_schema_of_its_own(pgvector, tmp_path):
    with hosting(pgvector.servers, tmp_path / "site") as app:
        without = filled(app.site)
        assert any("have a superuser run CREATE EXTENSION vector" in note for note in without.apply().notes)
        assert without.wait().column_type == "real[]"
        app.as_admin(
            "CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions;"
            " GRANT USAGE ON SCHEMA extensions TO PUBLIC"
        )
        pipe = filled(app.site).run()
        without.sql("ALTER TABLE {target} ALTER embedding TYPE extensions.vector(256)")
        for each in pipe, without:
            until(partial(index_definitions, each))
            each.put(5, "a parcel")
            assert each.wait().search("a parcel")[0].key == 5


def test_a_view_that_holds_up_the_switch_is_named(pgvector):
    pipe = filled(pgvector).run()
    pipe.sql("CREATE VIEW {target}_view AS SELECT * FROM {target}")
    with pytest.raises(RowmillError, match="cannot take the place of embedding"):
        pipe.edit(transform={"dimensions": 16}).run()
    assert pipe.search("parcel")[0].key == 3
    pipe.sql("DROP VIEW {target}_view")
    until(lambda: pipe.column_type == "vector(16)")
    pipe.assert_exact()


def test_a_target_of_the_application_keeps_its_own_column(pgvector):
    pipe = filled(pgvector, transform={"dimensions": 32})
    pipe.sql("CREATE EXTENSION IF NOT EXISTS vector")
    pipe.sql("CREATE TABLE {target} (id bigint, position integer, embedding vector(16), PRIMARY KEY (id, position))")
    with pytest.raises(RowmillError, match=r"has 16 dimensions, and .* gives 32"):
        pipe.apply()
    pipe.edit(transform={"dimensions": 16}).run().assert_exact()


def test_the_console_searches_and_escapes_what_it_finds(fleet):
    pipe = filled(fleet)
    pipe.put(5, "<b>parcel</b>")
    pipe.run()
    headers = {"authorization": f"Bearer {fleet.token()}"}
    with httpx.Client(base_url=fleet.address, headers=headers, timeout=60) as browser:
        address = f"/pipelines/{pipe.name}/search"
        part = f"/pipelines/{pipe.name}/parts/matches"
        assert "&lt;b&gt;parcel" in browser.post(part, json={"text": "parcel"}).text
        assert "where: " in browser.post(part, json={"text": "parcel", "where": "nothing"}).text
        for site, searches in ("same-origin", True), ("cross-site", False):
            opened = browser.get(address, params={"text": "other"}, headers={"sec-fetch-site": site})
            assert ("data-at-once" in opened.text) == searches
        assert "Characters a passage" in browser.get(f"/pipelines/{pipe.name}").text
    assert pipe.texts == 6
