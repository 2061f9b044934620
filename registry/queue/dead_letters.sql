-- name: record
-- A grain that fails again after a requeue still belongs to the backfill that it came from.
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

-- name: record_failed_writes
-- A dead letter that was discarded stays discarded.
INSERT INTO rowmill.dead_letters AS d (pipeline_id, grain, stage, error, generation, attempts)
SELECT %(id)s, key, 'write', value, %(generation)s, 1 FROM jsonb_each_text(%(errors)s::jsonb)
ON CONFLICT (pipeline_id, grain) DO UPDATE SET state = 'dead', error = excluded.error, failed_at = now()
WHERE d.state = 'requeued';

-- name: forget_mended
DELETE FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND {among} AND NOT %(errors)s::jsonb ? grain;

-- name: forget
DELETE FROM rowmill.dead_letters
WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json)));

-- name: matches_filter
-- Binds the fields of a `Filter`.
pipeline_id = %(pipeline_id)s AND state = 'dead'
AND (%(ids)s::bigint[] IS NULL OR id = ANY(%(ids)s::bigint[]))
AND (%(stage)s::rowmill.stage IS NULL OR stage = %(stage)s::rowmill.stage)
AND (%(scope)s::text IS NULL OR (stage = 'write') = (%(scope)s::text = 'write') AND %(scope)s::text <> 'chunk')
AND (%(path)s::text IS NULL OR (backfill_id IS NULL) = (%(path)s::text = 'live'))
AND (%(backfill_id)s::bigint IS NULL OR backfill_id = %(backfill_id)s::bigint)
AND (%(as_of)s::timestamptz IS NULL OR failed_at <= %(as_of)s::timestamptz)
AND (%(search)s::text IS NULL OR strpos(lower(error), lower(%(search)s::text)) > 0
     OR strpos(lower(grain COLLATE "default"), lower(%(search)s::text)) > 0);

-- name: requeue
UPDATE rowmill.dead_letters SET state = 'requeued' WHERE {matches_filter};

-- name: requeue_and_mark
WITH requeued AS ({requeue} RETURNING pipeline_id, grain, stage)
{mark_requeued};

-- name: discard
UPDATE rowmill.dead_letters SET state = 'discarded', error = '', raw_answer = NULL WHERE {matches_filter};

-- name: purge
DELETE FROM rowmill.dead_letters WHERE pipeline_id = %(id)s;

-- name: expire_texts
-- The dead letter itself stays: it is the only sign that its row is unwritten, and it keeps a backfill from paying
-- for the row again.
UPDATE rowmill.dead_letters SET error = %(error)s, raw_answer = NULL, result_hash = NULL WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.dead_letters WHERE failed_at < now() - %(age)s AND error <> %(error)s AND state <> 'discarded'
    LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));
