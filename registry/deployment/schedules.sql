-- name: due
-- Locking the rows is what makes each firing happen once, however many beats run.
SELECT id, coalesce(plan, workflow) -> 'schedule' AS schedule, now(), workflow IS NOT NULL FROM rowmill.pipelines
WHERE next_firing_at <= now() AND enabled AND NOT is_restored
FOR NO KEY UPDATE SKIP LOCKED;

-- name: fire
-- A firing only moves the mark up to which the log may be scanned. Missed firings collapse into this one.
UPDATE rowmill.pipelines SET next_firing_at = %(next)s, fired_at = now(), scan_through = {last_change_id}
WHERE id = ANY(%(ids)s::integer[]);
