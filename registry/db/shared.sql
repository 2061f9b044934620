-- name: merge_marks
-- The one rule by which a mark joins the entry that its grain already has. It ends an INSERT INTO pending AS p.
-- A grain that a requested run and a reconciliation both ask for is the requested run's, whose force is higher.
ON CONFLICT (grain, pipeline_id) DO UPDATE SET
    marked_at = CASE WHEN p.live = excluded.live THEN least(p.marked_at, excluded.marked_at)
                     WHEN p.live THEN p.marked_at ELSE excluded.marked_at END,
    not_before = least(p.not_before, excluded.not_before),
    live = p.live OR excluded.live,
    backfill_id = CASE WHEN excluded.force > p.force THEN coalesce(excluded.backfill_id, p.backfill_id)
                       ELSE coalesce(p.backfill_id, excluded.backfill_id) END,
    force = greatest(p.force, excluded.force),
    attempts = least(p.attempts, excluded.attempts),
    crashes = greatest(p.crashes, excluded.crashes),
    answered = p.answered AND excluded.answered,
    batch_id = NULL;

-- name: is_claimable
-- Whether the pending entry `e` may go into a chunk now. A run that is done may still owe groups that were not ready.
e.not_before <= now()
AND (e.live OR e.backfill_id = ANY(ARRAY(
    SELECT id FROM rowmill.backfills WHERE pipeline_id = {pipeline_id} AND state IN ('running', 'done')
)))
AND NOT EXISTS (SELECT FROM rowmill.claims c WHERE c.pipeline_id = e.pipeline_id AND c.grain = e.grain OFFSET 0);

-- name: may_call
-- Whether the pipeline `p` may take on work.
p.active AND p.paused_at IS NULL AND (p.over_budget_until > now()) IS NOT TRUE;

-- name: may_backfill
(p.backfill_over_budget_until > now()) IS NOT TRUE;

-- name: taken_changes
-- Takes the oldest changes out of the log. One that commits late is simply taken later. A part of WITH.
taken AS (
    DELETE FROM rowmill.changes
    WHERE pipeline_id = %(id)s AND id <= (
        SELECT max(id) FROM (
            SELECT id FROM rowmill.changes WHERE pipeline_id = %(id)s AND id <= %(through)s ORDER BY id LIMIT %(rows)s
        ) page
    )
    RETURNING id, via, before, after, logged_at
);

-- name: via_target
-- In changes.via: somebody else has changed or deleted this row of the target.
-2;

-- name: target_and_dead_letter
-- Joins what the target (`t`) and the dead letters (`d`) hold for the grain `c.grain`.
-- Each lookup is fenced off with OFFSET 0, which leaves the planner nothing to choose but the key's index.
LEFT JOIN LATERAL (
    SELECT t._generation IS NULL AS is_foreign, {hashes}
    FROM {target} t WHERE {in_target} OFFSET 0
) t ON true
LEFT JOIN LATERAL (
    SELECT state::text AS dead_letter_state, encode(input_hash, 'hex') AS dead_letter_input_hash
    FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0
) d ON true;

-- name: hashes
encode(t._input_hash, 'hex') AS input_hash, encode(uuid_send(t._request_hash), 'hex') AS result_hash;

-- name: log_heads
-- The oldest change of each pipeline that has any, in one index probe a pipeline. A part of WITH RECURSIVE.
heads AS (
    (SELECT pipeline_id, id FROM rowmill.changes ORDER BY pipeline_id, id LIMIT 1)
    UNION ALL
    SELECT next.* FROM heads, LATERAL (
        SELECT pipeline_id, id FROM rowmill.changes WHERE pipeline_id > heads.pipeline_id
        ORDER BY pipeline_id, id LIMIT 1
    ) next
);

-- name: waiting_pipelines
-- The pipelines that have pending grains, and then a NULL, in one index probe each. A part of WITH RECURSIVE.
waiting AS (
    SELECT min(pipeline_id) AS id FROM rowmill.pending
    UNION ALL
    SELECT (SELECT min(pipeline_id) FROM rowmill.pending WHERE pipeline_id > waiting.id) FROM waiting WHERE id IS NOT NULL
);

-- name: last_change_id
-- Every change that has been committed has an id up to this one.
coalesce(pg_sequence_last_value('rowmill.changes_id_seq'), 0);

-- name: spend_forfeited
-- Counts the reservations in `forfeited` as spent. It ends a WITH.
INSERT INTO rowmill.spend AS s
SELECT day, pipeline, provider, model, backfill, sum(calls), 0, sum(input_tokens), 0, sum(output_tokens), 0, sum(nanodollars)
FROM forfeited WHERE calls > 0
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
{add_to_spend};

-- name: add_to_spend
-- Ends an INSERT INTO spend AS s.
ON CONFLICT (day, pipeline, provider, model, backfill) DO UPDATE SET
    calls = s.calls + excluded.calls,
    failed_calls = s.failed_calls + excluded.failed_calls,
    input_tokens = s.input_tokens + excluded.input_tokens,
    cached_tokens = s.cached_tokens + excluded.cached_tokens,
    output_tokens = s.output_tokens + excluded.output_tokens,
    reasoning_tokens = s.reasoning_tokens + excluded.reasoning_tokens,
    nanodollars = s.nanodollars + excluded.nanodollars;

-- name: function_can_write
-- Whether the trigger function `f` has the rights without which it does nothing.
(f.prosecdef AND has_schema_privilege(f.proowner, 'rowmill', 'USAGE')
 AND has_table_privilege(f.proowner, to_regclass('rowmill.' || quote_ident(f.proname)), 'INSERT') IS TRUE);
