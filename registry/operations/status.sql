-- name: figures
-- Counts stop at a ceiling, and the oldest mark is sought at both ends of the queue only: at its head, and among
-- the retries at its tail. So a status costs the same however long the backlog is.
WITH writers AS MATERIALIZED (
    -- Maps each table to the pipeline that writes it, so that the cost does not grow with the square of their number.
    SELECT jsonb_object_agg(written, name) AS names FROM rowmill.pipelines, unnest(target || child_tables) written
    WHERE written IS NOT NULL
)
SELECT p.id, now() AS now, g.last_write_at, g.drained_at, g.last_error, g.last_error_at, g.consecutive_failures,
       (SELECT count(*) FROM (SELECT FROM rowmill.pending WHERE pipeline_id = p.id LIMIT %(most)s) some_rows) AS pending,
       (SELECT count(*) FROM rowmill.pending WHERE pipeline_id = p.id AND answered) AS answered,
       (SELECT count(*) FROM (SELECT FROM rowmill.changes WHERE pipeline_id = p.id LIMIT %(most)s) some_rows) AS changes,
       (SELECT count(*) FROM (SELECT FROM rowmill.write_backs WHERE pipeline_id = p.id LIMIT %(most)s) some_rows) AS write_backs,
       EXISTS (SELECT FROM rowmill.target_checks WHERE pipeline_id = p.id AND check_at IS NOT NULL) AS awaits_check,
       flight.claims, c.position AS cursor_position, c.compared_at,
       ARRAY(SELECT DISTINCT (SELECT names FROM writers) ->> input FROM unnest(p.inputs) input
             WHERE (SELECT names FROM writers) ? input ORDER BY 1) AS writers,
       ARRAY(SELECT u.name FROM rowmill.pipelines u WHERE head.id IS NOT NULL AND u.target = ANY(p.inputs) AND EXISTS (
           SELECT FROM rowmill.backfills b WHERE b.pipeline_id = u.id AND b.kind <> 'first_load'
             AND b.finished_at > g.last_write_at AND head.logged_at <= b.finished_at OFFSET 0
       )) AS rebuilt_writers,
       coalesce(head.id - 1, {last_change_id}) AS scanned_through,
       head.logged_at AS oldest_change_at,
       least(flight.marked_at, marks.marked_at,
             (SELECT marked_at FROM rowmill.write_backs WHERE pipeline_id = p.id ORDER BY id LIMIT 1),
             (SELECT min(due_at) FROM rowmill.groups WHERE pipeline_id = p.id AND due_at <= now())) AS oldest_mark_at,
       open_groups.*, open_runs.*,
       least(CASE WHEN c.poll_at < now() THEN c.poll_at END, CASE WHEN p.on_change THEN head.logged_at
            WHEN head.id <= p.scan_through THEN greatest(head.logged_at, p.fired_at)
            WHEN head.id IS NOT NULL AND p.next_firing_at < now() THEN greatest(head.logged_at, p.next_firing_at)
       END) AS log_due_at
FROM rowmill.pipelines p
JOIN rowmill.progress g ON g.pipeline_id = p.id
LEFT JOIN rowmill.cursors c ON c.pipeline_id = p.id
LEFT JOIN LATERAL (SELECT id, logged_at FROM rowmill.changes WHERE pipeline_id = p.id ORDER BY id LIMIT 1) head ON true,
LATERAL (
    SELECT count(*) AS claims, min(marked_at) FILTER (WHERE live) AS marked_at FROM rowmill.claims WHERE pipeline_id = p.id
) flight,
LATERAL (
    SELECT count(*) AS dirty_groups, count(*) FILTER (WHERE due_at <= now()) AS due_groups,
           count(*) FILTER (WHERE capped_until > now()) AS capped_groups
    FROM (SELECT due_at, capped_until FROM rowmill.groups WHERE pipeline_id = p.id AND dirty LIMIT %(most)s) some_groups
) open_groups,
LATERAL (
    SELECT count(*) AS unfinished_runs, count(*) FILTER (WHERE state = 'queued') AS queued_runs,
           min(CASE WHEN state = 'queued' THEN queued_at WHEN NOT is_held AND wake_at < now() THEN wake_at END) AS oldest_run_at
    FROM rowmill.runs WHERE pipeline_id = p.id AND finished_at IS NULL
) open_runs,
LATERAL (
    SELECT min(marked_at) AS marked_at FROM (
        (SELECT marked_at FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live' ORDER BY not_before LIMIT 1000)
        UNION ALL
        (SELECT marked_at FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live' ORDER BY not_before DESC LIMIT 1000)
        UNION ALL
        SELECT marked_at FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'suspect' AND live
    ) ends
) marks
WHERE p.id = ANY(%(ids)s::integer[]);

-- name: spend_today
SELECT pipeline, sum(calls)::bigint, sum(input_tokens + output_tokens)::bigint, sum(failed_calls)::bigint,
       sum(nanodollars)::float8 / %(nano)s
FROM rowmill.spend WHERE day = current_date GROUP BY 1;
