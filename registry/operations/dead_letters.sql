-- name: page
SELECT id, grain, stage::text, backfill_id AS run, error, generation, attempts, failed_at,
       CASE WHEN %(with_answer)s THEN raw_answer END AS raw_answer
FROM rowmill.dead_letters WHERE {chosen} AND id < %(before)s ORDER BY id DESC LIMIT %(limit)s;

-- name: count
SELECT count(*) FROM rowmill.dead_letters WHERE {chosen};

-- name: chosen
pipeline_id = %(pipeline_id)s AND state = 'dead'
AND (%(ids)s::bigint[] IS NULL OR id = ANY(%(ids)s::bigint[]))
AND (%(stage)s::rowmill.stage IS NULL OR stage = %(stage)s::rowmill.stage)
AND (%(scope)s::text IS NULL OR (stage = 'write') = (%(scope)s::text = 'write') AND %(scope)s::text <> 'chunk')
AND (%(path)s::text IS NULL OR (backfill_id IS NULL) = (%(path)s::text = 'live'))
AND (%(run)s::bigint IS NULL OR backfill_id = %(run)s::bigint)
AND (%(search)s::text IS NULL OR strpos(lower(error), lower(%(search)s::text)) > 0
     OR strpos(lower(grain COLLATE "default"), lower(%(search)s::text)) > 0);

-- name: requeue
-- The mark bypasses the input hash but still uses stored answers, so retrying a failed write costs no call.
WITH requeued AS (
    UPDATE rowmill.dead_letters SET state = 'requeued' WHERE {chosen} RETURNING pipeline_id, grain, stage
)
INSERT INTO rowmill.pending AS p (pipeline_id, grain, force, answered)
SELECT pipeline_id, grain, 'inputs', stage = 'write' FROM requeued
{merge_marks};

-- name: requeue_groups
UPDATE rowmill.dead_letters SET state = 'requeued' WHERE {chosen};

-- name: discard
UPDATE rowmill.dead_letters SET state = 'discarded', error = '', raw_answer = NULL WHERE {chosen};
