-- name: lock_budgets
-- Reservations against the same budget are made one at a time.
SELECT pg_advisory_xact_lock(hashtext('rowmill.budget'), hashtext(scope)) FROM unnest(%(scopes)s::text[]) AS scope;

-- name: usage
-- A single statement, so that a cost that is moving from reserved to spent is seen exactly once.
WITH entries AS (
    SELECT day, pipeline, provider, backfill, false AS reserved, false AS batched, calls, input_tokens, output_tokens, nanodollars
    FROM rowmill.spend WHERE day >= date_trunc(%(period)s, now())::date
    UNION ALL
    SELECT day, pipeline, provider, backfill, true, batch_id IS NOT NULL, calls, input_tokens, output_tokens, nanodollars
    FROM rowmill.reservations WHERE day >= date_trunc(%(period)s, now())::date
)
SELECT pipeline, provider, day >= current_date AS today, backfill, reserved, batched, sum(calls)::bigint AS calls,
       sum(input_tokens + output_tokens)::bigint AS tokens, sum(nanodollars)::bigint AS nanodollars
FROM entries
WHERE %(everything)s OR pipeline = %(pipeline)s OR provider = %(provider)s
GROUP BY 1, 2, 3, 4, 5, 6;

-- name: backfill_limit
SELECT max_nanodollars FROM rowmill.backfills WHERE id = %(id)s AND finished_at IS NULL;

-- name: backfill_usage
-- What a backfill has spent, and what is reserved for it. A pipeline has one requested backfill at a time.
SELECT (SELECT coalesce(sum(nanodollars), 0) FROM rowmill.spend
        WHERE day >= b.started_at::date AND pipeline = %(pipeline)s AND backfill)::bigint - b.spent_before,
       (SELECT coalesce(sum(nanodollars), 0) FROM rowmill.reservations
        WHERE day >= b.started_at::date AND pipeline = %(pipeline)s AND backfill)::bigint
FROM rowmill.backfills b WHERE id = %(id)s;
