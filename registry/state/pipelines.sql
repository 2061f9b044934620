-- name: may_call
-- Exported: whether the pipeline `p` may take on work.
p.active AND p.paused_at IS NULL AND (p.over_budget_until > now()) IS NOT TRUE;

-- name: may_backfill
-- Exported: whether the backfills of the pipeline `p` have budget left.
(p.backfill_over_budget_until > now()) IS NOT TRUE;
