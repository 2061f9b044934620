-- name: any_to_check
SELECT EXISTS (SELECT FROM rowmill.answers WHERE answered_at < %(before)s AND (used_at < %(before)s OR used_at IS NULL));

-- name: model_pipelines
SELECT id FROM rowmill.pipelines WHERE provider IS NOT NULL AND started_at IS NOT NULL ORDER BY id;

-- name: in_use
-- A dead letter has a result's hash if its answer was good and only the write or the refinement failed.
SELECT request_hash FROM rowmill.answers a
WHERE a.answered_at < %(before)s AND (a.used_at < %(before)s OR a.used_at IS NULL) AND {result_hash} IN (
    SELECT _request_hash FROM {target}
    UNION ALL SELECT result_hash FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND state <> 'discarded'
);

-- name: may_be_refilled
SELECT NOT EXISTS (SELECT FROM {target})
    OR EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s)
    OR EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s)
    OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s)
    OR EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL);

-- name: expired
-- A pending row does not name its answer, so all that was bought since it was marked stays until it is written.
WITH unwritten AS MATERIALIZED (
    SELECT p.name, min(e.marked_at) AS since FROM rowmill.pending e JOIN rowmill.pipelines p ON p.id = e.pipeline_id
    WHERE e.answered GROUP BY 1
)
SELECT request_hash FROM rowmill.answers a
WHERE a.answered_at < %(before)s AND (a.used_at < %(before)s OR a.used_at IS NULL)
  AND (a.spared_until IS NULL OR a.spared_until < now())
  AND NOT EXISTS (SELECT FROM unwritten WHERE name = a.pipeline AND since <= a.answered_at);

-- name: in_batches
-- Each row holds the hashes of one batch, packed into 16 bytes each.
SELECT string_agg(uuid_send(request_hash), '') FROM (
    SELECT request_hash, row_number() OVER () - 1 AS n FROM ({selection} LIMIT %(most)s) selected
) numbered GROUP BY n / %(batch)s;
