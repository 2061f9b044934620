-- name: due
-- Locking the rows is what makes each firing happen once, however many beats run.
SELECT id, coalesce(plan, workflow) -> 'schedule' AS schedule, now(), workflow IS NOT NULL FROM rowmill.pipelines
WHERE next_firing_at <= now() AND enabled AND NOT is_restored
FOR NO KEY UPDATE SKIP LOCKED;
