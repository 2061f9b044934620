-- name: create
INSERT INTO rowmill.pipelines (name, kind, working_generation, target) VALUES (%(name)s, %(kind)s, 1, %(target)s)
RETURNING *;

-- name: delete
DELETE FROM rowmill.pipelines WHERE id = %(id)s;

-- name: recompile_readers
UPDATE rowmill.pipelines SET contract_digest = NULL WHERE %(table)s = ANY(inputs);

-- name: recompile_held
UPDATE rowmill.pipelines SET contract_digest = NULL
WHERE id IN (SELECT id FROM rowmill.pipelines WHERE hold_reason IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED);

-- name: fire
UPDATE rowmill.pipelines SET next_firing_at = %(next)s, fired_at = now(), scan_through = {through}
WHERE id = ANY(%(ids)s::integer[]);

-- name: request_scan
UPDATE rowmill.pipelines SET scanning = NOT enabled, fired_at = now(), scan_through = {through},
    probe_at = CASE WHEN pause_cause = 'statement' THEN now() ELSE probe_at END
WHERE id = %(id)s;

-- name: extend_scan
-- Exported for a cursor's poll, which logs the changes that a firing or a manual scan has asked for.
UPDATE rowmill.pipelines SET scan_through = {through} WHERE id = %(id)s AND (scanning OR NOT on_change);

-- name: end_manual_scans
UPDATE rowmill.pipelines p SET scanning = false
WHERE id IN (SELECT id FROM rowmill.pipelines WHERE scanning FOR NO KEY UPDATE SKIP LOCKED)
  AND storage_digest IS NOT NULL AND {has_caught_up};

-- name: pause
-- A later cause replaces an earlier one, since a set-up fault tells the operator more than an outage. If every
-- fallback has failed, each failed probe lets them be tried again.
UPDATE rowmill.pipelines SET pause_cause = %(cause)s, pause_reason = %(reason)s,
    fallback = CASE WHEN %(may_fall_back)s THEN greatest(fallback, 1) ELSE 0 END,
    paused_at = coalesce(paused_at, now()),
    probe_at = greatest(coalesce(probe_at, now() + make_interval(secs => %(probe_in)s)),
                        now() + make_interval(secs => nullif(%(at_least)s::float8, 0)))
WHERE id = %(id)s AND revision = %(revision)s
RETURNING paused_at = now();

-- name: skip_fallback
-- The caller may hold budgets that other pipelines share, so this does not wait for a slow scan that has the row locked.
-- The fallback's next failure then tries again.
UPDATE rowmill.pipelines SET fallback = %(next)s, fallback_failure = %(reason)s
WHERE id = (SELECT id FROM rowmill.pipelines WHERE id = %(id)s AND revision = %(revision)s AND fallback = %(position)s
            FOR NO KEY UPDATE SKIP LOCKED);

-- name: take_probe
-- The next probe is scheduled now, and not when this probe fails. So only one worker gets this probe, and probing goes
-- on if that worker dies.
UPDATE rowmill.pipelines SET probes = probes + 1,
    probe_at = now() + make_interval(secs => least(%(max_seconds)s, %(seconds)s * 2 ^ least(probes + 1, 20)))
WHERE id = %(id)s AND probe_at <= now() AND active AND (pause_cause = 'statement') = %(of_statement)s
RETURNING pause_cause, probes;

-- name: restart_probes
UPDATE rowmill.pipelines SET probe_at = now(), probes = 0 WHERE id = %(id)s AND probe_at IS NOT NULL;

-- name: retry_failed_statement
UPDATE rowmill.pipelines SET probe_at = now() WHERE id = %(id)s AND pause_cause = 'statement';

-- name: resume
-- The budget that blocks the backfills may be that of a fallback's provider.
WITH forgotten AS ({forget_failures})
UPDATE rowmill.pipelines SET pause_cause = NULL, pause_reason = NULL, paused_at = NULL, probe_at = NULL, probes = 0,
    fallback = 0, fallback_failure = NULL,
    backfill_over_budget_until = CASE WHEN fallback = 0 THEN backfill_over_budget_until END
WHERE id = %(id)s AND paused_at IS NOT NULL;

-- name: block_on_budget
-- A slow scan may have the row locked. Waiting for it would keep a budget locked that other pipelines share, so the
-- block is then left to the next refused reservation.
UPDATE rowmill.pipelines p SET budget_reason = %(reason)s,
    {until} = date_trunc(%(period)s, now()) + ('1 ' || %(period)s)::interval
WHERE id = (SELECT id FROM rowmill.pipelines WHERE id = %(id)s AND revision = %(revision)s FOR NO KEY UPDATE SKIP LOCKED)
  AND NOT ({unless});

-- name: lift_budget_blocks
UPDATE rowmill.pipelines SET over_budget_until = NULL, backfill_over_budget_until = NULL, budget_reason = NULL
WHERE budget_reason IS NOT NULL AND (%(id)s::integer IS NULL OR id = %(id)s);

-- name: lift_budget_blocks_where
UPDATE rowmill.pipelines SET over_budget_until = NULL, backfill_over_budget_until = NULL, budget_reason = NULL
WHERE id IN (
    SELECT id FROM rowmill.pipelines p WHERE budget_reason IS NOT NULL AND active AND paused_at IS NULL AND ({condition})
    FOR NO KEY UPDATE SKIP LOCKED
);

-- name: replace_row_failure
UPDATE rowmill.pipelines SET pause_reason = %(text)s
WHERE id = %(id)s AND pause_cause IN ('dead_letters', 'statement') AND pause_reason <> %(text)s;
