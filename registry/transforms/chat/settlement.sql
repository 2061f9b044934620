-- name: write
INSERT INTO {target} AS t ({key}, {outputs}, _generation, _written_at, _input_hash, _request_hash)
OVERRIDING SYSTEM VALUE
SELECT s.*, {values}, %(generation)s, now(), decode(w.i, 'hex'), w.r
FROM json_to_recordset(%(rows)s::json) AS w (g text, i text, r uuid, {definitions}),
     LATERAL ({key_values}) s
ON CONFLICT ({key}) DO UPDATE SET {assignments} WHERE t._generation IS NOT NULL OR %(adopted)s;

-- name: foreign
-- Selects the grains whose target row was not written by Rowmill.
SELECT c.grain FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT FROM {target} t WHERE {in_target} AND t._generation IS NULL OFFSET 0) t;

-- name: remove
-- A row without a generation was not written by Rowmill, and is kept.
DELETE FROM {target} t USING json_array_elements_text(%(grains)s::json) AS c (grain)
WHERE {in_target} AND t._generation IS NOT NULL;

-- name: restamp
UPDATE {target} t SET _generation = %(generation)s, _written_at = now()
FROM json_array_elements_text(%(grains)s::json) AS c (grain) WHERE {in_target} AND {is_stale};

-- name: hand_back
-- A grain is parked only on a batch that cannot end before this commits, or nothing would wake it.
-- One whose batch has just ended may well have its answer.
WITH waits AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(rows)s::json)
        AS w (grain text, seconds float8, attempts smallint, answered boolean, batch_id bigint)
), unended AS MATERIALIZED (
    SELECT id FROM rowmill.batches WHERE id = ANY(ARRAY(SELECT DISTINCT batch_id FROM waits)) FOR KEY SHARE SKIP LOCKED
)
INSERT INTO rowmill.pending AS p
    (pipeline_id, grain, marked_at, not_before, live, backfill_id, force, attempts, crashes, answered, batch_id)
SELECT c.pipeline_id, c.grain, c.marked_at,
       CASE WHEN b.id IS NOT NULL THEN 'infinity' WHEN w.seconds > 0 THEN now() + make_interval(secs => w.seconds)
            ELSE c.not_before END,
       c.live, c.backfill_id, c.force, c.attempts + w.attempts, c.crashes,
       w.answered OR (w.batch_id IS NOT NULL AND b.id IS NULL), b.id
FROM waits w LEFT JOIN unended b ON b.id = w.batch_id,
     LATERAL (SELECT * FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = w.grain OFFSET 0) c
{merge_marks};

-- name: bury
-- A letter that fails again after a requeue still belongs to the run that it came from.
INSERT INTO rowmill.dead_letters AS d
    (pipeline_id, grain, stage, backfill_id, error, raw_answer, input_hash, result_hash, generation, attempts)
SELECT %(id)s, grain, stage, backfill_id, error, raw_answer, decode(input_hash, 'hex'), result_hash, %(generation)s, attempts
FROM json_to_recordset(%(rows)s::json) AS w (
    grain text, stage rowmill.stage, backfill_id bigint, error text, raw_answer text, input_hash text,
    result_hash uuid, attempts smallint
)
ON CONFLICT (pipeline_id, grain) DO UPDATE SET
    state = 'dead', stage = excluded.stage, error = excluded.error, raw_answer = excluded.raw_answer,
    backfill_id = coalesce(excluded.backfill_id, CASE WHEN d.state = 'requeued' THEN d.backfill_id END),
    input_hash = excluded.input_hash, result_hash = excluded.result_hash,
    generation = excluded.generation, attempts = excluded.attempts, failed_at = now();
