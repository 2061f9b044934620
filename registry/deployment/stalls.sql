-- name: check
-- A pipeline that is disabled, held, paused or over budget has a known reason to stand still, and so has no due work.
WITH RECURSIVE {log_heads}, {waiting_pipelines}, work (pipeline_id, work, position) AS (
    SELECT p.id, 'changes', heads.id::text FROM heads JOIN rowmill.pipelines p ON p.id = heads.pipeline_id
    WHERE (p.enabled AND p.on_change OR heads.id <= p.scan_through) AND NOT p.backpressured
      -- Such changes wait on purpose: for quiet, or for another pipeline, which has its own status.
      AND coalesce(p.workflow ->> 'settle_seconds', p.workflow ->> 'awaits') IS NULL
      AND NOT EXISTS (SELECT FROM rowmill.runs WHERE pipeline_id = p.id AND finished_at IS NULL)
    UNION ALL
    SELECT p.id, 'rows', concat(g.advanced_at)
    FROM (SELECT id FROM waiting UNION SELECT pipeline_id FROM rowmill.leases) busy
    JOIN rowmill.pipelines p USING (id) JOIN rowmill.progress g ON g.pipeline_id = p.id
    WHERE EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = p.id)
       OR EXISTS (
           SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue IN ('live', 'suspect') AND live
             AND NOT (is_settling AND not_before > now())
       )
       OR {may_backfill} AND EXISTS (
           SELECT FROM rowmill.backfills b WHERE pipeline_id = p.id AND state = 'running' AND finished_at IS NULL
             AND EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = b.id AND batch_id IS NULL OFFSET 0)
       )
    UNION ALL
    -- Ready groups wait for changes that have not been scanned, and those have their own entry.
    SELECT p.id, 'groups', oldest.due_at::text FROM rowmill.pipelines p,
        LATERAL (SELECT min(due_at) AS due_at FROM rowmill.groups WHERE pipeline_id = p.id) oldest
    WHERE p.is_grouped AND p.active AND NOT p.backpressured AND oldest.due_at <= now()
      AND p.id NOT IN (SELECT pipeline_id FROM heads)
    UNION ALL
    -- A backfill that has rows in the queue or in a batch is waiting for those.
    SELECT p.id, 'backfill', string_agg(concat_ws(' ', b.id, b.phase, md5(b.position::text), b.marked), ',' ORDER BY b.id)
    FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id
    WHERE b.finished_at IS NULL AND b.state = 'running' AND {may_backfill} AND NOT {awaits_first_load}
      AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = b.id OFFSET 0)
      AND NOT EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = p.id AND backfill_id = b.id OFFSET 0)
      AND NOT EXISTS (SELECT FROM rowmill.batches WHERE backfill_id = b.id)
      -- A round's training has its own time limit, and the backfill goes on without a student if that fails.
      AND b.id NOT IN ({backfills_in_rounds})
    GROUP BY p.id
    UNION ALL
    SELECT pipeline_id, 'batch', min(look_at)::text FROM rowmill.batches b
    WHERE look_at <= now() AND NOT EXISTS (
        SELECT FROM rowmill.leases WHERE kind = 'batch' AND subject_id = b.id AND holder IS NOT NULL
    )
    GROUP BY pipeline_id
    UNION ALL
    SELECT pipeline_id, 'poll', concat(candidate_at, compared_at, poll_at) FROM rowmill.cursors WHERE poll_at <= now()
    UNION ALL
    -- A job may wait on purpose: for a time, or for another pipeline, which has its own status.
    SELECT pipeline_id, 'run', concat_ws(' ', id, retries, (SELECT count(finished_at) FROM rowmill.steps WHERE run_id = r.id))
    FROM (
        SELECT DISTINCT ON (pipeline_id) * FROM rowmill.runs WHERE finished_at IS NULL ORDER BY pipeline_id, state DESC, id
    ) r
    WHERE (wake_at < now() - make_interval(secs => %(seconds)s) OR NOT EXISTS (
        SELECT FROM rowmill.steps WHERE run_id = r.id AND state = 'running' AND type IN ('wait', 'job', 'pipeline')
    ))
    -- Training may take long, and so may waiting for another job's training to end.
    AND NOT (queue = 'training' AND EXISTS (SELECT FROM rowmill.processes WHERE 'training' = ANY(queues) AND expires_at > now()))
    UNION ALL
    SELECT id, 'firing', next_firing_at::text FROM rowmill.pipelines WHERE enabled AND next_firing_at <= now()
    UNION ALL
    SELECT id, 'catalog', revision::text FROM rowmill.pipelines WHERE active AND storage_digest IS NULL
), due AS MATERIALIZED (
    SELECT work.* FROM work JOIN rowmill.pipelines p ON p.id = work.pipeline_id
    WHERE {may_call} AND EXISTS (SELECT FROM rowmill.processes WHERE 'default' = ANY(queues) AND expires_at > now())
), forgotten AS (
    DELETE FROM rowmill.stalls WHERE (pipeline_id, work) NOT IN (SELECT pipeline_id, work FROM due)
)
INSERT INTO rowmill.stalls AS s (pipeline_id, work, position) SELECT * FROM due ORDER BY 1, 2
ON CONFLICT (pipeline_id, work) DO UPDATE SET (position, looked_at, since, is_stalled) = (
    -- One call, statement or run may rightly take long. So the first attempt is no stall while it is within its limit.
    SELECT excluded.position, now(), since, since <= now() - make_interval(secs => %(seconds)s) AND NOT EXISTS (
        SELECT FROM rowmill.leases l
        WHERE l.pipeline_id = s.pipeline_id AND l.holder IS NOT NULL AND l.kind NOT IN ('trial', 'distillation')
          AND (l.kind = 'chunk') = (s.work = 'rows' AND (SELECT provider IS NOT NULL FROM rowmill.pipelines WHERE id = s.pipeline_id))
          AND l.offered_at < since + make_interval(secs => %(seconds)s)
          AND (l.kind = 'run' OR l.offered_at > now() - make_interval(secs => %(longest_attempt)s))
    )
    -- Time in which no beat checked does not count as a stall.
    FROM (SELECT CASE WHEN s.position = excluded.position AND s.looked_at > now() - make_interval(secs => %(seconds)s)
                      THEN s.since ELSE now() END) unchanged (since)
);

-- name: current
SELECT DISTINCT ON (s.pipeline_id) s.pipeline_id, s.work, extract(epoch FROM now() - s.since)::integer AS seconds,
       CASE WHEN g.last_error_at > s.since - interval '1 minute' THEN g.last_error END AS last_error
FROM rowmill.stalls s JOIN rowmill.progress g USING (pipeline_id)
WHERE s.is_stalled
ORDER BY s.pipeline_id, s.since, s.work;
