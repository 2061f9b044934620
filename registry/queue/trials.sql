-- name: start
WITH trial AS (
    INSERT INTO rowmill.trials (pipeline_id, environment, plan, expires_at)
    VALUES (%(id)s, %(environment)s, %(plan)s, now() + make_interval(secs => %(seconds)s)) RETURNING id
), inserted_rows AS (
    INSERT INTO rowmill.trial_rows (trial_id, grain, texts) SELECT id, key, value FROM trial, json_each(%(texts)s::json)
)
SELECT id FROM trial;

-- name: poll
UPDATE rowmill.trials t SET expires_at = now() + make_interval(secs => %(seconds)s) WHERE id = %(id)s
RETURNING error, (SELECT count(*) FROM rowmill.trial_rows WHERE trial_id = t.id AND not_before IS NOT NULL);

-- name: results
SELECT grain, outputs, was_stored, error FROM rowmill.trial_rows WHERE trial_id = %(id)s;

-- name: delete
DELETE FROM rowmill.trials WHERE id = %(id)s;

-- name: leased
SELECT t.id, t.plan FROM rowmill.leases l JOIN rowmill.trials t ON t.id = l.subject_id
WHERE l.id = %(lease_id)s AND t.error IS NULL;

-- name: due
SELECT grain, texts, attempts FROM rowmill.trial_rows WHERE trial_id = %(id)s AND not_before <= now();

-- name: are_wanted
SELECT EXISTS (SELECT FROM rowmill.trials WHERE id = ANY(%(ids)s::bigint[]) AND error IS NULL AND expires_at > now());

-- name: record
UPDATE rowmill.trial_rows r SET outputs = w.outputs, was_stored = w.was_stored IS TRUE, error = w.error,
    not_before = now() + make_interval(secs => w.seconds), attempts = coalesce(w.attempts, r.attempts)
FROM json_to_recordset(%(rows)s::json)
    AS w (grain text, outputs json, was_stored boolean, error text, seconds float8, attempts smallint)
WHERE r.trial_id = %(id)s AND r.grain = w.grain;

-- name: add_bill
UPDATE rowmill.trials SET nanodollars = nanodollars + %(nanodollars)s WHERE id = %(id)s;

-- name: billed
SELECT nanodollars FROM rowmill.trials WHERE id = %(id)s;

-- name: fail
UPDATE rowmill.trials SET error = coalesce(error, %(error)s) WHERE id = %(id)s;
