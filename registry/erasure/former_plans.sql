-- name: record
INSERT INTO rowmill.former_plans AS f VALUES (%(name)s, %(target)s, %(plan)s, %(has_written)s)
ON CONFLICT (pipeline, target) DO UPDATE SET plan = excluded.plan, has_written = excluded.has_written, recorded_at = now()
WHERE excluded.has_written OR NOT f.has_written;

-- name: every
SELECT pipeline, plan::text, has_written AND NOT EXISTS (SELECT FROM rowmill.pipelines WHERE target = f.target AND started_at IS NOT NULL)
FROM rowmill.former_plans f
WHERE NOT EXISTS (
    SELECT FROM rowmill.pipelines p WHERE p.name = f.pipeline AND p.target = f.target AND (started_at IS NOT NULL OR NOT has_written)
      AND p.plan IS NOT NULL
)
ORDER BY recorded_at DESC;

-- name: expire
-- The day spares the plan of a trial that has stored no answer yet.
DELETE FROM rowmill.former_plans f
WHERE recorded_at < now() - interval '1 day' AND NOT (has_written AND to_regclass(target) IS NOT NULL)
  AND NOT EXISTS (SELECT FROM rowmill.answers WHERE pipeline = f.pipeline)
  AND NOT EXISTS (SELECT FROM rowmill.vectors WHERE pipeline = f.pipeline);
