-- name: kept_by_runs
SELECT EXISTS (SELECT FROM rowmill.runs WHERE pipeline_id = %(id)s AND finished_at IS NULL),
       EXISTS (SELECT FROM rowmill.memories WHERE pipeline_id = %(id)s),
       EXISTS (SELECT FROM rowmill.dashboards WHERE pipeline_id = %(id)s),
       EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s),
       EXISTS (SELECT FROM rowmill.artifacts WHERE pipeline = %(name)s);
