-- name: offer
-- Opens empty chunks for the pipelines that have work: one for each worker that the work could keep busy.
WITH RECURSIVE {waiting_pipelines}, workers AS (
    SELECT count(*) AS count FROM rowmill.processes
    WHERE role = 'worker' AND expires_at > now() AND environment = %(environment)s AND schema_version = %(schema)s
), wanted AS (
    SELECT p.id, least(workers.count, ceil((
        SELECT count(*) FROM (
            SELECT FROM unnest(enum_range(NULL::rowmill.queue)) AS q (queue), LATERAL (
                SELECT FROM rowmill.pending e
                WHERE e.pipeline_id = p.id AND e.queue = q.queue AND (q.queue <> 'backfill' OR {may_backfill})
                  AND {is_claimable}
                LIMIT workers.count * 10
            ) due LIMIT workers.count * 10
        ) due
    ) / 10.0)::integer) AS chunks
    FROM waiting JOIN rowmill.pipelines p USING (id), workers
    WHERE {may_call} AND p.provider IS NOT NULL AND p.environment = %(environment)s
    UNION ALL
    SELECT p.id, least(workers.count, 1) FROM rowmill.pipelines p, workers
    WHERE p.probe_at <= now() AND p.pause_cause <> 'statement' AND p.active AND p.environment = %(environment)s
      AND (p.over_budget_until > now()) IS NOT TRUE
)
INSERT INTO rowmill.leases (pipeline_id, expires_at)
SELECT id, now() + make_interval(secs => %(seconds)s) FROM wanted, generate_series(
    1, chunks - (SELECT count(*) FROM rowmill.leases WHERE pipeline_id = wanted.id AND holder IS NULL AND kind = 'chunk')
)
RETURNING id, kind, pipeline_id;

-- name: offer_refreshes
INSERT INTO rowmill.leases (kind, pipeline_id, subject_id, expires_at)
SELECT 'refresh', p.id, p.id, now() + make_interval(secs => %(seconds)s) FROM rowmill.pipelines p
WHERE p.id = ANY(%(ids)s::integer[]) AND p.active AND (p.pause_cause IS DISTINCT FROM 'statement' OR p.probe_at <= now())
  AND EXISTS (SELECT FROM rowmill.processes WHERE role = 'worker' AND expires_at > now() AND schema_version = %(schema)s)
ON CONFLICT DO NOTHING
RETURNING id, kind, pipeline_id;

-- name: offer_tasks
INSERT INTO rowmill.leases (kind, pipeline_id, subject_id, expires_at)
SELECT kind, pipeline_id, subject_id, now() + make_interval(secs => %(seconds)s) FROM ({due_tasks}) due
WHERE (environment <> %(environment)s) IS NOT TRUE AND EXISTS (
    SELECT FROM rowmill.processes
    WHERE role = 'worker' AND expires_at > now() AND environment = %(environment)s AND schema_version = %(schema)s
)
ON CONFLICT DO NOTHING
RETURNING id, kind, pipeline_id;

-- name: decline
DELETE FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]) AND holder IS NULL;

-- name: take
-- After a failover an offer can be taken a second time. A new random id keeps the two leases apart.
UPDATE rowmill.leases SET id = DEFAULT, holder = %(holder)s, token = token + 1,
    server_started_at = pg_postmaster_start_time(), expires_at = now() + make_interval(secs => %(seconds)s)
WHERE id = %(id)s AND holder IS NULL
RETURNING id, token, server_started_at;

-- name: restore
INSERT INTO rowmill.leases (id, token, pipeline_id, holder, server_started_at, expires_at)
SELECT %(id)s, %(token)s, id, %(holder)s, %(server_started_at)s, now() + make_interval(secs => %(seconds)s)
FROM rowmill.pipelines WHERE id = %(pipeline_id)s
ON CONFLICT DO NOTHING;

-- name: renew
-- Returns the leases that are still held. One that is locked is being ended, and is not waited for.
WITH renewed AS (
    UPDATE rowmill.leases SET expires_at = now() + make_interval(secs => %(seconds)s)
    WHERE id IN (
        SELECT id FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]) AND holder = %(holder)s
        FOR NO KEY UPDATE SKIP LOCKED
    )
)
SELECT id FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]) AND holder = %(holder)s;

-- name: fence
-- A key-share lock keeps recovery away until the transaction ends, and lets heartbeats through.
SELECT id FROM rowmill.leases
WHERE (id, token) IN (SELECT * FROM unnest(%(ids)s::bigint[], %(tokens)s::integer[]))
  AND server_started_at = pg_postmaster_start_time()
FOR KEY SHARE;

-- name: from_earlier_servers
SELECT id FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]) AND server_started_at <> pg_postmaster_start_time()
FOR UPDATE;

-- name: expired
-- While PostgreSQL was down nobody could renew, so after a restart the holders get a moment to do so.
SELECT id, pipeline_id, holder FROM rowmill.leases
WHERE expires_at < now()
  AND (holder IS NULL OR NOT %(offers_only)s AND pg_postmaster_start_time() < now() - make_interval(secs => %(grace)s))
FOR UPDATE SKIP LOCKED;

-- name: hold_still
-- Waits for the transactions that are filling or settling this pipeline's chunks, and keeps new ones out.
SELECT id FROM rowmill.leases WHERE pipeline_id = %(id)s FOR UPDATE;

-- name: release_claims
-- What a lease still held goes back to the ledger.
WITH freed AS (
    DELETE FROM rowmill.claims WHERE pipeline_id = ANY(%(pipelines)s::integer[]) AND lease_id = ANY(%(ids)s::bigint[])
    RETURNING *
)
INSERT INTO rowmill.pending AS p (pipeline_id, grain, marked_at, not_before, live, backfill_id, force, attempts, crashes)
SELECT pipeline_id, grain, marked_at, not_before, live, backfill_id, force, attempts, crashes + %(crashes)s FROM freed
{merge_marks};

-- name: end
-- Nobody knows whether the calls that are still reserved were made, so they count as spent.
WITH ended AS (
    DELETE FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[])
), unasked AS (
    DELETE FROM rowmill.questions WHERE lease_id = ANY(%(ids)s::bigint[])
), forfeited AS (
    DELETE FROM rowmill.reservations WHERE lease_id = ANY(%(ids)s::bigint[]) RETURNING *
)
{spend_forfeited};
