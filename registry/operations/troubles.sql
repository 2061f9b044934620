-- name: is_anybody_told
SELECT EXISTS (SELECT FROM rowmill.pipelines WHERE notify <> '{}') OR EXISTS (SELECT FROM rowmill.episodes);

-- name: suspects
-- The conditions are the marks that any trouble leaves. They may hold for a pipeline that is well, but not the reverse.
SELECT * FROM (
    SELECT p.id, p.name, p.notify, p.safe_error, p.is_restored, NOT (enabled OR scanning) AS is_stopped,
           coalesce((enabled OR scanning) AND coalesce(p.notify <> '{}', %(everybody)s) AND (
               %(is_fleet_down)s
               OR hold_reason IS NOT NULL OR paused_at IS NOT NULL
               OR greatest(over_budget_until, backfill_over_budget_until) > now()
               OR storage_digest IS NULL AND contract_digest IS NULL
               OR environment <> ALL(%(environments)s::text[])
               OR p.id IN (SELECT pipeline_id FROM rowmill.stalls WHERE is_stalled)
               OR p.id IN (SELECT pipeline_id FROM rowmill.distillations WHERE stood_down_at IS NOT NULL AND retired_at IS NULL)
               OR p.id = ANY(%(failed)s::integer[])
               OR p.id IN (SELECT pipeline_id FROM rowmill.progress WHERE consecutive_failures > 0) AND workflow IS NOT NULL
               OR CASE WHEN kind = 'job' THEN (
                   SELECT saved_by FROM rowmill.versions WHERE pipeline_id = p.id AND generation = p.generation
               ) IN (SELECT %(token_prefix)s || name FROM rowmill.tokens WHERE revoked_at IS NOT NULL) END
           ), false) AS may_be_in_trouble
    FROM rowmill.pipelines p
) examined
WHERE may_be_in_trouble OR id = ANY(%(also)s::integer[])
ORDER BY name;

-- name: pipelines
SELECT * FROM rowmill.pipelines WHERE id = ANY(%(ids)s::integer[]);
