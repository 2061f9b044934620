-- name: add
-- A batch has a single reservation, which grows while the batch is filled.
INSERT INTO rowmill.reservations AS r
    (lease_id, batch_id, day, pipeline, provider, model, backfill, calls, input_tokens, output_tokens, nanodollars)
VALUES (%(lease_id)s, %(batch_id)s, current_date, %(pipeline)s, %(provider)s, %(model)s, %(backfill)s,
        %(calls)s, %(input_tokens)s, %(output_tokens)s, %(nanodollars)s)
ON CONFLICT (batch_id) WHERE batch_id IS NOT NULL DO UPDATE SET
    calls = r.calls + excluded.calls, input_tokens = r.input_tokens + excluded.input_tokens,
    output_tokens = r.output_tokens + excluded.output_tokens, nanodollars = r.nanodollars + excluded.nanodollars
RETURNING id, clock_timestamp();

-- name: account
-- A receipt whose reservation has gone is ignored, because that reservation was counted at its worst cost.
WITH released AS (
    UPDATE rowmill.reservations r SET
        calls = r.calls - (w.worst ->> 'calls')::bigint,
        input_tokens = r.input_tokens - (w.worst ->> 'input_tokens')::bigint,
        output_tokens = r.output_tokens - (w.worst ->> 'output_tokens')::bigint,
        nanodollars = r.nanodollars - (w.worst ->> 'nanodollars')::bigint,
        last_receipt = %(number)s
    FROM json_to_recordset(%(receipts)s::json) AS w (reservation_id bigint, worst json, billed json)
    WHERE r.id = w.reservation_id AND r.last_receipt < %(number)s
    RETURNING r.day, r.pipeline, r.provider, r.model, r.backfill, w.billed AS cost
)
{spend_released};

-- name: next_receipt_of_batch
SELECT id, last_receipt + 1 FROM rowmill.reservations WHERE batch_id = %(id)s;

-- name: book_lost
WITH released AS (
    SELECT w.id, w.made_at::date AS day, w.pipeline, w.provider, w.model, w.backfill, w.cost
    FROM json_to_recordset(%(reservations)s::json)
        AS w (id bigint, made_at timestamptz, pipeline text, provider text, model text, backfill boolean, cost json)
    WHERE NOT EXISTS (SELECT FROM rowmill.reservations WHERE id = w.id)
), booked AS ({spend_released})
SELECT id FROM released;

-- name: release_batch
WITH released AS (
    DELETE FROM rowmill.reservations WHERE batch_id = %(id)s RETURNING *
), forfeited AS (SELECT * FROM released WHERE %(forfeit)s)
{spend_forfeited};

-- name: delete_reservations_of_leases
-- Also a piece for the statement that ends leases.
DELETE FROM rowmill.reservations WHERE lease_id = ANY(%(ids)s::bigint[]) RETURNING *;

-- name: reserved_calls
SELECT l.holder, l.pipeline_id::text, sum(r.calls)::integer
FROM rowmill.reservations r JOIN rowmill.leases l ON l.id = r.lease_id
WHERE r.provider = %(provider)s AND l.expires_at > now() GROUP BY 1, 2;

-- name: spend_released
-- Records as spent the JSON `cost` of each reservation in the CTE `released`.
INSERT INTO rowmill.spend AS s
SELECT r.day, r.pipeline, r.provider, r.model, r.backfill, sum(c.calls), sum(c.failed_calls), sum(c.input_tokens),
       sum(c.cached_tokens), sum(c.output_tokens), sum(c.reasoning_tokens), sum(c.nanodollars)
FROM released r, json_populate_record(NULL::rowmill.spend, r.cost) c
WHERE c.calls > 0
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
{add_to_spend};

-- name: spend_forfeited
-- Records as spent the whole of each reservation in the CTE `forfeited`.
INSERT INTO rowmill.spend AS s
SELECT day, pipeline, provider, model, backfill, sum(calls), 0, sum(input_tokens), 0, sum(output_tokens), 0, sum(nanodollars)
FROM forfeited WHERE calls > 0
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
{add_to_spend};

-- name: add_to_spend
-- Ends an INSERT INTO spend AS s. Its rows must be sorted, so that two workers cannot deadlock.
ON CONFLICT (day, pipeline, provider, model, backfill) DO UPDATE SET
    calls = s.calls + excluded.calls,
    failed_calls = s.failed_calls + excluded.failed_calls,
    input_tokens = s.input_tokens + excluded.input_tokens,
    cached_tokens = s.cached_tokens + excluded.cached_tokens,
    output_tokens = s.output_tokens + excluded.output_tokens,
    reasoning_tokens = s.reasoning_tokens + excluded.reasoning_tokens,
    nanodollars = s.nanodollars + excluded.nanodollars;

-- name: spend_is_unneeded
-- A backfill's --max-usd is checked against all that it has spent since its start.
NOT EXISTS (
    SELECT FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id
    WHERE b.finished_at IS NULL AND b.max_nanodollars IS NOT NULL AND p.name = old.pipeline AND b.started_at::date <= old.day
);
