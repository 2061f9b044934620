-- name: offer
-- A pipeline that is being deleted is left out. Its foreign key would wait, and then fail the offers of all the others.
INSERT INTO rowmill.leases (kind, pipeline_id, subject_id, expires_at, enough_workers)
SELECT kind::rowmill.lease_kind, pipeline_id, subject_id, statement_timestamp() + make_interval(secs => %(seconds)s),
       %(enough_workers)s::integer
FROM ({wanted}) AS offered (kind, pipeline_id, subject_id)
WHERE pipeline_id IS NULL OR EXISTS (SELECT FROM rowmill.pipelines WHERE id = offered.pipeline_id FOR KEY SHARE SKIP LOCKED)
ON CONFLICT DO NOTHING
RETURNING id, kind, pipeline_id;

-- name: decline
DELETE FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]) AND holder IS NULL;

-- name: keep_offers
UPDATE rowmill.leases SET expires_at = now() + make_interval(secs => %(seconds)s) WHERE id = ANY(ARRAY(
    SELECT id FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]) AND holder IS NULL AND expires_at < now() + interval '0.75 s'
    FOR UPDATE SKIP LOCKED
));

-- name: take
-- After a failover an offer can be taken a second time. A new random id keeps the two leases apart.
UPDATE rowmill.leases SET id = DEFAULT, holder = %(holder)s, token = token + 1,
    server_started_at = pg_postmaster_start_time(), expires_at = now() + make_interval(secs => %(seconds)s)
WHERE id = %(id)s AND holder IS NULL
RETURNING id, token, server_started_at;

-- name: take_scan
-- Others see the offer until the commit. Its lock keeps them from taking it, and keeps recovery from ending it.
DELETE FROM rowmill.leases WHERE id = %(id)s AND kind = 'scan' AND subject_id = %(pipeline_id)s;

-- name: restore
INSERT INTO rowmill.leases (id, token, pipeline_id, holder, server_started_at, expires_at)
SELECT %(id)s, %(token)s, id, %(holder)s, %(server_started_at)s, now() + make_interval(secs => %(seconds)s)
FROM rowmill.pipelines WHERE id = %(pipeline_id)s FOR KEY SHARE
ON CONFLICT DO NOTHING;

-- name: renew
-- Returns the leases that are still held. A locked lease is being ended, so it is not waited for.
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

-- name: lock_expired
-- While PostgreSQL was down nobody could renew, so after a restart the holders get a moment to do so.
SELECT id, pipeline_id, holder, (server_started_at <> pg_postmaster_start_time()) IS TRUE FROM rowmill.leases
WHERE expires_at < now()
  AND (holder IS NULL OR NOT %(offers_only)s AND pg_postmaster_start_time() < now() - make_interval(secs => %(grace)s))
FOR UPDATE SKIP LOCKED;

-- name: lock_all
-- Waits for the transactions that are filling or settling this pipeline's chunks, and keeps new ones out.
SELECT id FROM rowmill.leases WHERE pipeline_id = %(id)s FOR UPDATE;

-- name: delete_leases
-- Exported for the statement that ends leases together with all that is held under them.
DELETE FROM rowmill.leases WHERE id = ANY(%(ids)s::bigint[]);
