-- name: queue_state
-- What a worker must know before it fills a chunk, in one statement.
SELECT p.revision, p.environment, {may_call} AS may_call, p.fallback,
       EXISTS (SELECT FROM rowmill.pipelines WHERE provider = p.provider AND id <> p.id AND active) AS shares_provider,
       NOT ({may_call}) AND (
           EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live')
           OR EXISTS (SELECT FROM rowmill.backfills b JOIN rowmill.pending e ON e.backfill_id = b.id
                      WHERE b.pipeline_id = p.id AND b.state = 'running' AND e.batch_id IS NULL)
       ) AS has_pending,
       {may_backfill} AND EXISTS (
           SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'backfill' AND not_before BETWEEN {mark_floor} AND now()
       ) AS has_backfill,
       (SELECT not_before FROM rowmill.floors WHERE pipeline_id = p.id) AS floor,
       EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'suspect') AS has_suspects,
       EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND answered) AS has_answered,
       (SELECT id FROM rowmill.backfills
        WHERE pipeline_id = p.id AND kind IN ('first_load', 'reconcile') AND finished_at IS NULL
        ORDER BY id DESC LIMIT 1) AS reconcile_id,
       (SELECT id FROM rowmill.backfills
        WHERE pipeline_id = p.id AND kind <> 'reconcile' AND finished_at IS NULL AND by_batch) AS batch_backfill_id,
       EXISTS (SELECT FROM rowmill.batches) AS has_batches,
       ARRAY(SELECT to_json(r) FROM rowmill.raised_bounds r WHERE pipeline_id = p.id AND revision = p.revision) AS raised_bounds,
       (SELECT count(*) FROM rowmill.processes WHERE 'default' = ANY(queues) AND expires_at > now()) AS workers,
       chunks.offers, chunks.enough_workers
FROM rowmill.pipelines p, LATERAL ({chunk_leases}) chunks WHERE p.id = %(id)s;

-- name: chunk_leases
-- How many chunks of the pipeline `p` are on offer, and how many workers are enough for it. A number counts only for five
-- seconds, so every worker is offered a chunk once those that named it stop claiming.
SELECT count(*) FILTER (WHERE holder IS NULL) AS offers,
       max(enough_workers) FILTER (WHERE offered_at > now() - interval '5 s') AS enough_workers
FROM rowmill.leases WHERE pipeline_id = p.id AND kind = 'chunk';

-- name: next_chunk
SELECT 'chunk', %(id)s::integer, NULL::bigint;

-- name: with_live_rows
SELECT p.id FROM unnest(%(ids)s::integer[]) AS p (id), LATERAL (
    SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live' AND not_before BETWEEN {mark_floor} AND now() LIMIT 1
) due;

-- name: still_wanted
-- A spent budget does not count here, because these calls are already reserved.
SELECT CASE WHEN active AND (paused_at IS NULL OR fallback > 0) THEN fallback END,
       ARRAY(SELECT id FROM rowmill.backfills WHERE pipeline_id = p.id AND state NOT IN ('running', 'done'))
FROM rowmill.pipelines p WHERE id = %(id)s;

-- name: still_claimed
SELECT lease_id, grain FROM rowmill.claims WHERE pipeline_id = %(id)s AND lease_id = ANY(%(lease_ids)s::bigint[]) FOR UPDATE;

-- name: is_drained
-- A floor can show quickly that work is left, but never that none is.
CASE WHEN (SELECT {has_marks_above_floor} FROM rowmill.floors f WHERE f.pipeline_id = %(id)s) THEN false
     ELSE NOT EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s)
      AND NOT EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s) END;
