-- name: open
-- A later cause replaces an earlier one, since a set-up fault tells the operator more than an outage.
UPDATE rowmill.pipelines SET pause_cause = %(cause)s, pause_reason = %(reason)s,
    paused_at = coalesce(paused_at, now()),
    probe_at = greatest(coalesce(probe_at, now() + make_interval(secs => %(seconds)s)),
                        now() + make_interval(secs => nullif(%(not_for)s::float8, 0)))
WHERE id = %(id)s AND revision = %(revision)s
RETURNING paused_at = now();

-- name: take_probe
-- The next probe is scheduled now, and not when this probe fails. So only one worker gets this probe, and probing goes
-- on if that worker dies.
UPDATE rowmill.pipelines SET probes = probes + 1,
    probe_at = now() + make_interval(secs => least(%(most)s, %(seconds)s * 2 ^ least(probes + 1, 20)))
WHERE id = %(id)s AND probe_at <= now() AND active AND (pause_cause = 'statement') = %(of_statement)s
RETURNING pause_cause, probes;

-- name: close
WITH forgotten AS (
    UPDATE rowmill.progress SET recent_rows = 0, recent_failures = 0, consecutive_failures = 0 WHERE pipeline_id = %(id)s
)
UPDATE rowmill.pipelines SET pause_cause = NULL, pause_reason = NULL, paused_at = NULL, probe_at = NULL, probes = 0
WHERE id = %(id)s AND paused_at IS NOT NULL;

-- name: observe
-- The window's counts are scaled down to make room for the new rows.
UPDATE rowmill.progress SET
    recent_rows = recent_rows * least(1, %(window)s::real / greatest(1, recent_rows + %(rows)s)) + %(rows)s,
    recent_failures = recent_failures * least(1, %(window)s::real / greatest(1, recent_rows + %(rows)s)) + %(failures)s,
    advanced_at = CASE WHEN %(advanced)s THEN now() ELSE advanced_at END,
    last_write_at = CASE WHEN %(wrote)s THEN now() ELSE last_write_at END,
    consecutive_failures = CASE WHEN %(wrote)s THEN 0 ELSE consecutive_failures END
WHERE pipeline_id = %(id)s
RETURNING recent_rows, recent_failures;

-- name: note_error
UPDATE rowmill.progress SET last_error = %(error)s, last_error_at = now(),
    consecutive_failures = consecutive_failures + %(count)s
WHERE pipeline_id = %(id)s;
