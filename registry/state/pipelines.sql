-- name: may_call
-- Exported: whether the pipeline `p` may take on work.
p.active AND (p.paused_at IS NULL OR p.fallback > 0) AND (p.over_budget_until > now()) IS NOT TRUE;

-- name: may_backfill
-- Exported: whether the backfills of the pipeline `p` may go on. They need budget, and a backfill by batch waits for the
-- declared model, since a fallback would answer its rows at the full price.
(p.backfill_over_budget_until > now()) IS NOT TRUE AND (p.fallback = 0 OR NOT EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = p.id AND by_batch AND finished_at IS NULL
));

-- name: looser_generations
ARRAY(
    SELECT generation FROM rowmill.versions WHERE pipeline_id = {id}
      AND CASE WHEN deployed_at IS NOT NULL THEN (declaration -> 'transform' -> 'distill' ->> 'tolerance')::float8 > {tolerance} END
);
