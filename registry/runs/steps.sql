-- name: clear
DELETE FROM rowmill.steps WHERE run_id = %(id)s;

-- name: lay_out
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
