-- name: offer
-- ON CONFLICT alone would wait for a transaction that has taken the pipeline's lease and is still at work.
INSERT INTO rowmill.leases (kind, pipeline_id, subject_id, expires_at)
SELECT %(kind)s::rowmill.lease_kind, p.id, p.id, statement_timestamp() + make_interval(secs => %(seconds)s)
FROM rowmill.pipelines p
WHERE p.id = ANY(%(ids)s::integer[])
  AND NOT EXISTS (SELECT FROM rowmill.leases WHERE kind = %(kind)s::rowmill.lease_kind AND subject_id = p.id)
  AND EXISTS (SELECT FROM rowmill.processes WHERE role = 'worker' AND expires_at > now() AND schema_version = %(schema)s)
ON CONFLICT DO NOTHING
RETURNING id, kind, pipeline_id;

-- name: take
-- Others see the offer until the commit. Its lock keeps them from taking it, and keeps recovery from ending it.
DELETE FROM rowmill.leases WHERE id = %(id)s AND kind = 'scan' AND subject_id = %(pipeline_id)s;

-- name: offer_first_chunk
INSERT INTO rowmill.leases (pipeline_id, expires_at)
SELECT p.id, statement_timestamp() + make_interval(secs => %(seconds)s) FROM rowmill.pipelines p
WHERE p.id = %(id)s AND {may_call} AND p.provider IS NOT NULL AND p.environment = %(environment)s
  AND NOT EXISTS (SELECT FROM rowmill.leases WHERE pipeline_id = p.id AND holder IS NULL AND kind = 'chunk')
  AND EXISTS (
      SELECT FROM unnest(ARRAY['live', 'backfill']::rowmill.queue[]) AS q (queue), LATERAL (
          SELECT FROM rowmill.pending e
          WHERE e.pipeline_id = p.id AND e.queue = q.queue AND (q.queue = 'live' OR {may_backfill})
            AND e.not_before <= statement_timestamp()
          LIMIT 1
      ) due
  )
RETURNING id, kind, pipeline_id;
