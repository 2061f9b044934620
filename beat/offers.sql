-- `chunks`, `refreshes` and `tasks` give the kind, the pipeline and the subject of the leases to offer.

-- name: chunks
-- One chunk for each worker that the work could keep busy and that is needed, less the chunks that are on offer already.
WITH RECURSIVE {waiting_pipelines}, workers AS (
    SELECT count(*) AS count FROM rowmill.processes
    WHERE 'default' = ANY(queues) AND expires_at > now() AND environment = %(environment)s AND schema_version = %(schema)s
), wanted AS (
    SELECT p.id, least(workers.count, ceil((
        SELECT count(*) FROM (
            SELECT FROM unnest(enum_range(NULL::rowmill.queue)) AS q (queue), LATERAL (
                SELECT FROM rowmill.pending e
                WHERE e.pipeline_id = p.id AND e.queue = q.queue AND (q.queue <> 'backfill' OR {may_backfill})
                  AND {offered_marks} AND {is_claimable}
                LIMIT workers.count * 10
            ) due LIMIT workers.count * 10
        ) due
    ) / 10.0)::integer) AS chunks
    FROM waiting JOIN rowmill.pipelines p USING (id), workers
    WHERE {may_call} AND p.provider IS NOT NULL AND p.environment = %(environment)s AND ({lacks_offers})
    UNION ALL
    SELECT p.id, least(workers.count, 1) FROM rowmill.pipelines p, workers
    WHERE p.probe_at <= now() AND p.pause_cause <> 'statement' AND p.active AND p.environment = %(environment)s
      AND (p.over_budget_until > now()) IS NOT TRUE
)
SELECT 'chunk', p.id, NULL::bigint
FROM wanted p, LATERAL ({chunk_leases}) leased, generate_series(1, least(p.chunks, leased.enough_workers) - leased.offers);

-- name: lacks_offers
-- Whether the pipeline `p` has fewer chunks on offer than it could use workers.
SELECT offers < least(enough_workers, (SELECT count(*) FROM rowmill.processes WHERE 'default' = ANY(queues) AND expires_at > now()))
FROM ({chunk_leases}) leased;

-- name: offered_marks
-- Which of the marks `e` count as work for a chunk. While there are floors, `queue/floors.sql` replaces this.
true;

-- name: refreshes
SELECT 'refresh', p.id, p.id FROM rowmill.pipelines p
WHERE p.id = ANY(%(ids)s::integer[]) AND p.active AND (p.pause_cause IS DISTINCT FROM 'statement' OR p.probe_at <= now())
  AND EXISTS (SELECT FROM rowmill.processes WHERE 'default' = ANY(queues) AND expires_at > now() AND schema_version = %(schema)s);

-- name: tasks
SELECT kind, pipeline_id, subject_id FROM ({due_tasks}) due
WHERE (environment <> %(environment)s) IS NOT TRUE AND EXISTS (
    SELECT FROM rowmill.processes
    WHERE CASE WHEN due.kind IN ('training', 'distillation') THEN 'training' ELSE 'default' END = ANY(queues)
      AND expires_at > now() AND environment = %(environment)s AND schema_version = %(schema)s
);

-- name: due_tasks
-- The batches, trials, upkeeps, reviews and runs that need a worker and have no lease. A run must not read its sources before they are
-- captured, or it could miss a change for good.
SELECT * FROM (
    SELECT 'batch'::rowmill.lease_kind AS kind, id AS subject_id, NULL::integer AS pipeline_id, NULL AS environment
    FROM rowmill.batches WHERE look_at <= now() AND NOT is_restored
    UNION ALL
    SELECT 'trial', id, pipeline_id, environment FROM rowmill.trials t WHERE error IS NULL AND expires_at > now()
      AND EXISTS (SELECT FROM rowmill.trial_rows WHERE trial_id = t.id AND not_before <= now())
    UNION ALL
    SELECT 'upkeep', pipeline_id, pipeline_id, NULL FROM rowmill.upkeep
    WHERE due_at <= now() AND (SELECT active FROM rowmill.pipelines WHERE id = pipeline_id)
    UNION ALL
    SELECT 'distillation', d.pipeline_id, d.pipeline_id, p.environment FROM rowmill.distillations d,
        LATERAL (SELECT environment FROM rowmill.pipelines WHERE id = d.pipeline_id AND active OFFSET 0) p
    WHERE d.due_at <= now() AND d.retired_at IS NULL
      AND EXISTS (SELECT FROM rowmill.processes WHERE 'training' = ANY(queues) AND expires_at > now())
    UNION ALL
    -- Any worker ends a run that is cancelled, and says why a run waits that no training worker can take.
    SELECT CASE WHEN r.queue = 'training' AND r.cancelled_by IS NULL AND EXISTS (
               SELECT FROM rowmill.processes
               WHERE 'training' = ANY(queues) AND expires_at > now() AND environment = p.environment
           ) THEN 'training' ELSE 'run' END::rowmill.lease_kind,
           r.id, p.id, CASE WHEN NOT r.dry_run THEN p.environment END
    FROM (SELECT DISTINCT pipeline_id FROM rowmill.runs WHERE finished_at IS NULL) busy, LATERAL (
        SELECT id, environment, active AND storage_digest IS NOT NULL AS may_start FROM rowmill.pipelines
        WHERE id = busy.pipeline_id AND NOT is_restored OFFSET 0
    ) p, LATERAL (
        SELECT id, wake_at, dry_run, queue, cancelled_by FROM rowmill.runs
        WHERE pipeline_id = p.id AND finished_at IS NULL AND (state = 'running' OR dry_run OR p.may_start)
        ORDER BY state DESC, id LIMIT 1
    ) r
    WHERE r.wake_at <= now() AND NOT EXISTS (SELECT FROM rowmill.leases WHERE kind IN ('run', 'training') AND subject_id = r.id)
) due WHERE NOT EXISTS (SELECT FROM rowmill.leases WHERE kind = due.kind AND subject_id = due.subject_id);
