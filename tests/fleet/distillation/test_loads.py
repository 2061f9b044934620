"""A first load or a backfill chooses which rows to pay for, and a student answers the others."""

from random import Random

import pytest

from registry.errors import RowmillError
from registry.operations import control, explaining
from tests.harness import until
from tests.harness.pipes import ACTOR
from tests.harness.topics import FILLERS, MOST_DIFFERING, RARE, SECONDS, TOLERANCE, TOPICS, keywords, topic_pipe, words

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def test_a_first_load_pays_for_few_rows_and_says_who_answered_each(fleet):
    pipe = topic_pipe(fleet, 3000)
    pipe.behave({"times": 1, "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"], SECONDS)
    status = pipe.status
    assert (status.status, status.progress.state, pipe.distillation.phase) == ("running", "catching_up", "choosing")
    pipe.release()
    pipe.wait().assert_within_tolerance()
    by_student, found = pipe.by_student, pipe.distillation
    assert pipe.calls == 3000 - len(by_student) < 1500
    assert (found.phase, found.student_rows, found.model_rows) == ("serving", len(by_student), pipe.calls)
    assert found.agreement >= found.agreement_bound >= 1 - TOLERANCE
    fleet.cli("verify", pipe.name)

    row, paid = min(by_student), min(pipe.expected.keys() - by_student)
    told = explaining.explain(pipe.db, pipe.name, row)
    assert (told.answered_by, told.state, told.is_request_exact, told.usd) == ("student", "up_to_date", True, 0)
    assert told.answer == {"topic": pipe.written[row]}
    assert explaining.explain(pipe.db, pipe.name, paid).answered_by == "model"
    assert explaining.redo(pipe.db, ACTOR, pipe.name, row).answered_by == "model"

    calls = pipe.calls
    assert pipe.estimate(stale=True).rows == 0
    pipe.backfill()
    assert (pipe.wait().calls, pipe.by_student) == (calls, by_student - {row})


def test_random_labels_certify_nothing_and_each_row_is_paid_for_once(fleet):
    pipe, random = topic_pipe(fleet), Random(1)
    pipe.teach({})
    pipe.add([f"{n} " + " ".join(random.choices(FILLERS, k=6)) for n in range(1500)])
    pipe.run()
    assert (len(pipe.written), pipe.by_student, pipe.calls, pipe.stats["repeats"]) == (1500, set(), 1500, 0)
    assert set(pipe.written.values()) == {*TOPICS, RARE}
    assert pipe.distillation.reason.startswith("no student is certified: ")


def test_a_rare_label_is_kept(fleet):
    pipe, alarms = topic_pipe(fleet), words(RARE, 3)
    pipe.teach(dict.fromkeys(alarms, RARE) | keywords())
    # The table is sorted, with the rare rows at one end.
    rare = pipe.add([f"{text} {alarms[n % 3]}" for n, text in enumerate(pipe.texts(40, keywords()))])
    pipe.add(sorted(pipe.texts(3960, keywords()), key=pipe.topic_of))
    pipe.run().assert_within_tolerance()
    assert pipe.differing_share(rare) <= 0.2


def test_rounds_go_by_batch_in_packs_with_several_outputs_and_a_lookup(fleet):
    def fields(topic):
        return {"topic": topic, "pays": topic == "cards", "level": {"cards": 1, "loans": 2}.get(topic)}

    outputs = [
        {"column": "topic", "values": TOPICS},
        {"column": "pays", "type": "boolean"},
        {"column": "level", "type": "integer", "values": [1, 2], "nullable": True},
    ]
    transform = {"outputs": outputs, "prompt": "{{plan.name}}: {{body}}"}
    pipe = topic_pipe(fleet, 3000, transform=transform, advanced={"rows_per_call": 10})
    pipe.sql(
        "ALTER TABLE {source} ADD plan_id int DEFAULT 1; CREATE TABLE {source}_plans (id int PRIMARY KEY, name text)"
    )
    pipe.sql("INSERT INTO {source}_plans VALUES (1, 'basic')")
    pipe.edit(lookups={"plan": {"table": f"{pipe.source}_plans", "on": {"id": "plan_id"}}})
    pipe.teach(keywords(), fields=fields)
    pipe.apply(enable=False)
    control.enable(pipe.db, ACTOR, pipe.name, batch=True)
    pipe.wait()
    rows = pipe.sql("SELECT id, topic, pays, level FROM {target}")
    differing = [row for row in rows if row[1:] != tuple(fields(pipe.expected[row[0]]).values())]
    assert (len(rows), pipe.calls, len(differing) <= MOST_DIFFERING * 3000) == (3000, 0, True)
    assert (len(pipe.by_student) > 1000, pipe.stats["batched"] < 300) == (True, True)


def test_a_budget_stops_the_rounds_and_they_go_on_when_it_is_raised(fleet):
    pipe = topic_pipe(fleet, 2000, budget={"calls": 100})
    pipe.apply()
    until(lambda: pipe.status.backfill and pipe.status.backfill.state == "paused" and pipe.written, SECONDS)
    assert (pipe.calls <= 100, pipe.by_student, pipe.distillation.phase) == (True, set(), "choosing")
    pipe.edit(budget={"calls": 10_000}).run().assert_within_tolerance()
    assert pipe.by_student


def test_groups_are_distilled_too(fleet):
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"idle": "0.1s"}}
    transform = {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}}
    columns = "id bigint PRIMARY KEY, body text, chat bigint, created_at timestamptz DEFAULT now() - interval '1 day'"
    pipe = topic_pipe(fleet, 2000, columns=columns, trigger=trigger, transform=transform)
    pipe.sql("UPDATE {source} SET chat = id; INSERT INTO {source} SELECT -id, 'thanks', chat FROM {source}")
    pipe.sql("CREATE INDEX ON {source} (chat)")
    rows = pipe.run().sql("SELECT chat, topic, _answered_by FROM {target}")
    assert (len(rows), pipe.stats["repeats"]) == (2000, 0)
    assert sum(topic != pipe.expected[chat] for chat, topic, _ in rows) <= MOST_DIFFERING * 2000
    assert sum(by == "student" for *_, by in rows) == 2000 - pipe.calls > 500


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"outputs": [{"column": "topic", "values": TOPICS}, {"column": "why"}]}, "the output 'why' is free text"),
        ({"outputs": [{"column": "score", "type": "integer"}]}, "the output 'score' can have any value"),
        ({"outputs": [{"column": "tags", "type": "text[]", "values": TOPICS}]}, "the output 'tags' is a list"),
        ({"outputs": [{"column": "topic", "type": "boolean", "jsonata": "topic"}]}, "'topic' is refined by JSONata"),
        ({"inputs": {"body": {"column": "body", "as": "image"}}}, "the input 'body' is a file"),
        ({"distill": {"tolerance": 0.05, "encoder": "./nowhere"}}, "there is no folder .*`encoder: none` needs no"),
        ({"distill": {"tolerance": 5}}, "tolerance"),
    ],
)
def test_what_cannot_be_distilled_is_refused_by_name(shared_site, transform, message):
    with pytest.raises(RowmillError, match=message):
        topic_pipe(shared_site, transform=transform).apply()


def test_without_the_extra_one_message_says_what_to_install(shared_site, monkeypatch):
    monkeypatch.setattr("registry.learning.extra.find_spec", lambda _: None)
    with pytest.raises(RowmillError, match="distillation needs the extra ml") as refusal:
        topic_pipe(shared_site, transform={"distill": {"tolerance": 0.05}}).apply()
    assert str(refusal.value).count("extra ml") == 1


def test_the_default_encoder_serves_a_first_load_and_live_rows(fleet):
    pipe = topic_pipe(fleet, 1200, transform={"distill": {"tolerance": 0.1}}).run()
    assert (len(pipe.written), pipe.differing_share() <= 0.16, bool(pipe.by_student)) == (1200, True, True)
    ids = pipe.insert(100)
    assert pipe.wait().by_student.intersection(ids)
    assert pipe.value("SELECT count(vectors) FROM rowmill.distillations") == 0
