-- Each query gives the kind, the pipeline and the subject of the leases to offer.

-- name: scans
-- Without the first NOT EXISTS, the INSERT would wait for a transaction that has taken the pipeline's lease and is still at work.
SELECT %(kind)s::rowmill.lease_kind, p.id, p.id FROM rowmill.pipelines p
WHERE p.id = ANY(%(ids)s::integer[])
  AND NOT EXISTS (SELECT FROM rowmill.leases WHERE kind = %(kind)s::rowmill.lease_kind AND subject_id = p.id)
  AND EXISTS (SELECT FROM rowmill.processes WHERE 'default' = ANY(queues) AND expires_at > now() AND schema_version = %(schema)s);

-- name: first_chunk
SELECT 'chunk', p.id, NULL::bigint FROM rowmill.pipelines p
WHERE p.id = %(id)s AND {may_call} AND p.provider IS NOT NULL AND p.environment = %(environment)s
  AND NOT EXISTS (SELECT FROM rowmill.leases WHERE pipeline_id = p.id AND holder IS NULL AND kind = 'chunk')
  AND EXISTS (
      SELECT FROM unnest(ARRAY['live', 'backfill']::rowmill.queue[]) AS q (queue), LATERAL (
          SELECT FROM rowmill.pending e
          WHERE e.pipeline_id = p.id AND e.queue = q.queue AND (q.queue = 'live' OR {may_backfill})
            AND e.not_before BETWEEN {mark_floor} AND statement_timestamp()
          LIMIT 1
      ) due
  );
