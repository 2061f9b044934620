-- name: take_turn
-- Reservations against one budget are made one at a time.
SELECT pg_advisory_xact_lock(hashtext('rowmill.budget'), hashtext(scope)) FROM unnest(%(scopes)s::text[]) AS scope;

-- name: usage
-- One statement, so that a cost on its way from reserved to spent is seen exactly once.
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

-- name: reserve
-- A batch has one reservation, which grows while it is filled.
INSERT INTO rowmill.reservations AS r
    (lease_id, batch_id, day, pipeline, provider, model, backfill, calls, input_tokens, output_tokens, nanodollars)
VALUES (%(lease_id)s, %(batch_id)s, current_date, %(pipeline)s, %(provider)s, %(model)s, %(backfill)s,
        %(calls)s, %(input_tokens)s, %(output_tokens)s, %(nanodollars)s)
ON CONFLICT (batch_id) WHERE batch_id IS NOT NULL DO UPDATE SET
    calls = r.calls + excluded.calls, input_tokens = r.input_tokens + excluded.input_tokens,
    output_tokens = r.output_tokens + excluded.output_tokens, nanodollars = r.nanodollars + excluded.nanodollars
RETURNING id, clock_timestamp();

-- name: run_limit
SELECT max_nanodollars FROM rowmill.backfills WHERE id = %(run)s AND finished_at IS NULL;

-- name: run_usage
-- What a run has spent, and what is reserved for it. A pipeline has one requested run at a time.
SELECT (SELECT coalesce(sum(nanodollars), 0) FROM rowmill.spend
        WHERE day >= b.started_at::date AND pipeline = %(pipeline)s AND backfill)::bigint - b.spent_before,
       (SELECT coalesce(sum(nanodollars), 0) FROM rowmill.reservations
        WHERE day >= b.started_at::date AND pipeline = %(pipeline)s AND backfill)::bigint
FROM rowmill.backfills b WHERE id = %(run)s;

-- name: pause_run
-- As in `block`, a row that is locked is left for the next refusal.
UPDATE rowmill.backfills SET state = 'paused', reason = %(reason)s
WHERE id = (SELECT id FROM rowmill.backfills WHERE id = %(run)s AND state = 'running' FOR NO KEY UPDATE SKIP LOCKED);

-- name: account
-- A receipt that is sent twice counts once. One whose reservation has gone was already counted at its worst.
WITH released AS (
    UPDATE rowmill.reservations r SET
        calls = r.calls - (w.worst ->> 'calls')::bigint,
        input_tokens = r.input_tokens - (w.worst ->> 'input_tokens')::bigint,
        output_tokens = r.output_tokens - (w.worst ->> 'output_tokens')::bigint,
        nanodollars = r.nanodollars - (w.worst ->> 'nanodollars')::bigint,
        last_receipt = %(number)s
    FROM json_to_recordset(%(receipts)s::json) AS w (reservation_id bigint, worst json, billed json)
    WHERE r.id = w.reservation_id AND r.last_receipt < %(number)s
    RETURNING r.day, r.pipeline, r.provider, r.model, r.backfill, w.billed
)
INSERT INTO rowmill.spend AS s
SELECT r.day, r.pipeline, r.provider, r.model, r.backfill, {billed_totals}
FROM released r, json_populate_record(NULL::rowmill.spend, r.billed) b
WHERE b.calls > 0
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
{add_to_spend};

-- name: book_lost
-- Returns the reservations that it has booked: those of the given ones that do not exist.
WITH lost AS (
    SELECT w.id, w.made_at::date AS day, w.pipeline, w.provider, w.model, w.backfill, w.cost
    FROM json_to_recordset(%(reservations)s::json)
        AS w (id bigint, made_at timestamptz, pipeline text, provider text, model text, backfill boolean, cost json)
    WHERE NOT EXISTS (SELECT FROM rowmill.reservations WHERE id = w.id)
), booked AS (
    INSERT INTO rowmill.spend AS s
    SELECT r.day, r.pipeline, r.provider, r.model, r.backfill, {billed_totals}
    FROM lost r, json_populate_record(NULL::rowmill.spend, r.cost) b
    WHERE b.calls > 0
    GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
    {add_to_spend}
)
SELECT id FROM lost;

-- name: billed_totals
sum(b.calls), sum(b.failed_calls), sum(b.input_tokens), sum(b.cached_tokens), sum(b.output_tokens),
sum(b.reasoning_tokens), sum(b.nanodollars);

-- name: block
-- Answers that are paid for are written first, since nothing is claimed once the pipeline is blocked.
-- A slow scan may hold the row. Waiting would keep a budget locked that other pipelines share, so the next refusal blocks.
UPDATE rowmill.pipelines SET budget_reason = %(reason)s,
    {until} = date_trunc(%(period)s, now()) + ('1 ' || %(period)s)::interval
WHERE id = (SELECT id FROM rowmill.pipelines WHERE id = %(id)s AND revision = %(revision)s FOR NO KEY UPDATE SKIP LOCKED)
AND NOT EXISTS (
    SELECT FROM rowmill.pending e WHERE e.pipeline_id = %(id)s AND e.answered AND {is_claimable}
);

-- name: unblock
UPDATE rowmill.pipelines SET over_budget_until = NULL, backfill_over_budget_until = NULL, budget_reason = NULL
WHERE budget_reason IS NOT NULL AND (%(id)s::integer IS NULL OR id = %(id)s);

-- name: reserved_calls
SELECT l.holder, l.pipeline_id::text, sum(r.calls)::integer
FROM rowmill.reservations r JOIN rowmill.leases l ON l.id = r.lease_id
WHERE r.provider = %(provider)s AND l.expires_at > now() GROUP BY 1, 2;

-- name: unblock_answered
UPDATE rowmill.pipelines SET over_budget_until = NULL, backfill_over_budget_until = NULL, budget_reason = NULL
WHERE id IN (
    SELECT id FROM rowmill.pipelines p WHERE budget_reason IS NOT NULL AND active AND paused_at IS NULL AND EXISTS (
        SELECT FROM rowmill.pending e WHERE e.pipeline_id = p.id AND e.answered AND {is_claimable}
    ) FOR NO KEY UPDATE SKIP LOCKED
);
