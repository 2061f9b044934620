-- name: situation
SELECT p.revision, p.environment, {may_call} AS may_call,
       EXISTS (SELECT FROM rowmill.pipelines WHERE provider = p.provider AND id <> p.id AND active) AS shares_provider,
       NOT ({may_call}) AND (
           EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live')
           OR EXISTS (SELECT FROM rowmill.backfills b JOIN rowmill.pending e ON e.backfill_id = b.id
                      WHERE b.pipeline_id = p.id AND b.state = 'running' AND e.batch_id IS NULL)
       ) AS has_pending,
       {may_backfill} AND EXISTS (
           SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'backfill' AND not_before <= now()
       ) AS has_backfill,
       EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'suspect') AS has_suspects,
       EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND answered) AS has_answered,
       (SELECT id FROM rowmill.backfills
        WHERE pipeline_id = p.id AND kind <> 'requested' AND finished_at IS NULL ORDER BY id DESC LIMIT 1) AS reconcile_id,
       (SELECT id FROM rowmill.backfills
        WHERE pipeline_id = p.id AND kind <> 'reconcile' AND finished_at IS NULL AND by_batch) AS batch_run_id,
       EXISTS (SELECT FROM rowmill.batches) AS has_batches
FROM rowmill.pipelines p WHERE p.id = %(id)s;

-- name: claim
WITH taken AS (
    DELETE FROM rowmill.pending WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM rowmill.pending e
        WHERE e.pipeline_id = %(id)s AND e.queue = %(queue)s AND e.crashes BETWEEN %(least)s AND %(most)s
          AND {among} AND {is_claimable}
        ORDER BY e.not_before {direction} LIMIT %(rows)s
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING *
), claimed AS (
    INSERT INTO rowmill.claims
    SELECT pipeline_id, grain, %(lease_id)s, marked_at, not_before, live, backfill_id, force, attempts, crashes FROM taken
)
SELECT grain, live, backfill_id, force, attempts, crashes, answered FROM taken;

-- name: still_wanted
-- A spent budget does not count here: these calls are reserved already.
SELECT active AND paused_at IS NULL,
       ARRAY(SELECT id FROM rowmill.backfills WHERE pipeline_id = p.id AND state NOT IN ('running', 'done'))
FROM rowmill.pipelines p WHERE id = %(id)s;

-- name: still_claimed
SELECT lease_id, grain FROM rowmill.claims WHERE pipeline_id = %(id)s AND lease_id = ANY(%(lease_ids)s::bigint[]) FOR UPDATE;

-- name: forget
DELETE FROM rowmill.{table}
WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json)));

-- name: note_if_drained
UPDATE rowmill.progress SET drained_at = now() WHERE pipeline_id = %(id)s
  AND NOT EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s)
  AND NOT EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s);

-- name: read
-- One row for each grain, in order. Past the byte limit the inputs are left out, without being fetched.
SELECT size, fits, is_foreign, input_hash, result_hash, letter_state, letter_input_hash, is_skipped,
       NULL AS deferral, {inputs_that_fit}
FROM (
    SELECT c.position, s.*, t.*, d.*,
           s.size <= %(row_bytes)s
           AND sum(s.size) FILTER (WHERE s.size <= %(row_bytes)s) OVER running - s.size < %(bytes)s AS fits
    FROM json_array_elements_text(%(grains)s::json) WITH ORDINALITY AS c (grain, position)
    LEFT JOIN LATERAL (
        SELECT {inputs}, {size} AS size, {is_skipped} AS is_skipped
        FROM {source} s WHERE {in_source} AND {eligible} OFFSET 0
    ) s ON true
    {target_and_dead_letter}
    WINDOW running AS (ORDER BY c.position ROWS UNBOUNDED PRECEDING)
) found
ORDER BY position;
