-- name: clear
DELETE FROM rowmill.steps WHERE run_id = %(id)s;

-- name: create
INSERT INTO rowmill.steps (run_id, name, position, type, needs)
SELECT %(id)s, step ->> 0, position, step ->> 1, ARRAY(SELECT json_array_elements_text(step -> 2))
FROM json_array_elements(%(steps)s::json) WITH ORDINALITY AS steps (step, position)
ON CONFLICT DO NOTHING;

-- name: steps
SELECT *, extract(epoch FROM coalesce(finished_at, clock_timestamp()) - started_at)::float8 AS seconds
FROM rowmill.steps WHERE run_id = %(id)s ORDER BY position;

-- name: record
UPDATE rowmill.steps SET state = %(state)s, message = %(message)s, figures = figures || %(figures)s,
    log = log || ARRAY(SELECT to_char(clock_timestamp(), 'HH24:MI:SS.MS ') || line FROM unnest(%(log)s::text[]) AS line),
    data = coalesce(%(data)s, data), note = coalesce(%(note)s, note), memory = coalesce(%(memory)s, memory),
    started_at = coalesce(started_at, CASE WHEN %(state)s::rowmill.run_state <> 'skipped' THEN clock_timestamp() END),
    finished_at = CASE WHEN %(state)s::rowmill.run_state <> 'running' THEN coalesce(finished_at, clock_timestamp()) END
WHERE run_id = %(id)s AND name = %(name)s;

-- name: note_waiting
UPDATE rowmill.steps SET message = %(message)s WHERE run_id = %(id)s AND name = %(name)s;

-- name: end_unfinished
UPDATE rowmill.steps SET finished_at = CASE WHEN state = 'running' THEN clock_timestamp() END,
    state = CASE WHEN state = 'running' THEN %(state)s::rowmill.run_state ELSE 'skipped' END,
    message = CASE WHEN state = 'running' THEN %(message)s ELSE 'the run ended first' END
WHERE run_id = %(id)s AND state IN ('queued', 'running');

-- name: abandoned_child_runs
SELECT (note -> 'run')::bigint FROM rowmill.steps WHERE run_id = %(id)s AND note ? 'run' AND state IN ('failed', 'cancelled');

-- name: blank
UPDATE rowmill.steps SET message = NULL, log = DEFAULT, note = NULL, memory = NULL WHERE run_id = ANY(%(ids)s::bigint[]);
