-- name: agenda
-- All that an idle fleet asks of the database, ten times a second. Its cost follows the work, not the pipelines.
WITH RECURSIVE {log_heads}, {waiting_pipelines}
SELECT
    (SELECT version_num FROM rowmill.alembic_version) AS schema_version,
    EXISTS (SELECT FROM rowmill.pipelines WHERE next_firing_at <= now() AND enabled) AS firings,
    ARRAY(
        SELECT p.id FROM heads JOIN rowmill.pipelines p ON p.id = heads.pipeline_id
        WHERE p.active AND (p.enabled AND p.on_change OR heads.id <= p.scan_through)
        UNION SELECT id FROM rowmill.pipelines WHERE backpressured
        UNION SELECT id FROM rowmill.pipelines p WHERE is_grouped AND active
            AND (SELECT min(due_at) FROM rowmill.groups WHERE pipeline_id = p.id) <= now()
    ) AS scans,
    ARRAY(SELECT id FROM rowmill.backfills WHERE finished_at IS NULL AND state = 'running') AS runs,
    EXISTS (
        SELECT FROM waiting JOIN rowmill.pipelines p USING (id) WHERE {may_call}
            AND (SELECT count(*) FROM rowmill.leases WHERE pipeline_id = p.id AND holder IS NULL)
              < (SELECT count(*) FROM rowmill.processes WHERE role = 'worker' AND expires_at > now())
    ) OR EXISTS (SELECT FROM rowmill.pipelines WHERE probe_at <= now() AND active) AS offers,
    EXISTS (SELECT FROM rowmill.leases WHERE expires_at < now()) AS expired,
    EXISTS (SELECT FROM rowmill.pipelines WHERE scanning) AS manual_scans;
