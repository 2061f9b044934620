-- name: failures
-- A row that waits for another attempt is due in the future, so it is found at the tail of its queue.
SELECT p.id, g.last_error,
       (SELECT state = 'failed' FROM rowmill.runs
        WHERE p.workflow IS NOT NULL AND pipeline_id = p.id AND {is_whole}
          AND state NOT IN ('queued', 'running', 'skipped', 'cancelled')
        ORDER BY id DESC LIMIT 1) IS TRUE AS has_failed_run,
       (SELECT coalesce(json_object_agg(stage, count), '{}') FROM (
            SELECT stage, count(*) FROM rowmill.dead_letters WHERE pipeline_id = p.id AND state = 'dead' GROUP BY 1
       ) stages) AS dead_letters,
       (SELECT count(*) FROM (
            SELECT attempts, crashes, is_settling FROM rowmill.pending
            WHERE pipeline_id = p.id AND queue = ANY(enum_range(NULL::rowmill.queue))
              AND not_before > now() AND not_before < 'infinity'
            LIMIT %(most)s
        ) later WHERE NOT is_settling AND attempts + crashes + g.consecutive_failures > 0
       ) + (SELECT count(*) FROM rowmill.claims WHERE pipeline_id = p.id AND attempts > 0) AS retrying,
       g.consecutive_failures > 0 AND (
           EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live' AND not_before <= now())
           OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = p.id)
           OR p.on_change AND EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = p.id)
       ) AS has_work_after_failure,
       (SELECT reason FROM rowmill.backfills WHERE pipeline_id = p.id AND finished_at IS NULL AND state = 'paused'
        ORDER BY id LIMIT 1) AS backfill_pause
FROM rowmill.pipelines p JOIN rowmill.progress g ON g.pipeline_id = p.id
WHERE p.id = ANY(%(ids)s::integer[]);
