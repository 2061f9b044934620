-- name: suspects
-- An answer that is newer than its row has replaced the answer that the row was written from. A row has no
-- input hash while a column that was dropped is being filled again.
SELECT c.grain, t.input_hash, t.held::text, a.answer
FROM json_array_elements_text(%(grains)s::json) AS c (grain)
CROSS JOIN LATERAL (
    SELECT encode(t._input_hash, 'hex') AS input_hash, {values} AS held, t._request_hash, t._written_at, t._generation
    FROM {target} t WHERE {in_target} AND t._input_hash IS NOT NULL AND (%(never_watched)s OR t._written_at < {unwatched_until})
    OFFSET 0 {lock}
) t
LEFT JOIN LATERAL (
    SELECT answer FROM rowmill.answers WHERE request_hash = t._request_hash AND answered_at <= t._written_at OFFSET 0
) a ON true
WHERE (%(never_watched)s OR {unwatched_until} IS NOT NULL) AND (
    t.held <> a.answer::jsonb OR EXISTS (SELECT FROM rowmill.corrections WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0)
) AND NOT EXISTS (
    -- A SQL enrichment leaves the hashes that a model's version of the pipeline wrote before it.
    SELECT FROM rowmill.versions
    WHERE pipeline_id = %(id)s AND generation = t._generation AND declaration -> 'transform' ->> 'type' = 'sql' OFFSET 0
);

-- name: named_by_triggers
-- The columns that a trigger of the application's may have changed when Rowmill wrote them.
SELECT name FROM unnest(%(columns)s::text[]) AS name WHERE EXISTS (
    SELECT FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid
    WHERE g.tgrelid IN (SELECT %(target)s::regclass UNION SELECT relid FROM pg_partition_tree(%(target)s::regclass))
      AND NOT g.tgisinternal AND NOT starts_with(f.proname, 'rowmill_')
      AND strpos(lower(f.prosrc || encode(g.tgargs, 'escape')), lower(name)) > 0
);

-- name: as_stored
-- Each object's values as the target's columns would hold them.
SELECT ({values})::text FROM json_populate_recordset(NULL::{target}, %(rows)s::json) t;
