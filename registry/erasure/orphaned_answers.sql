-- name: deployed_refinements
-- For each generation that has been deployed, the JSONata of its outputs in order.
SELECT ARRAY(SELECT output ->> 'jsonata' FROM json_array_elements(declaration #> '{transform,outputs}') AS output)
FROM rowmill.versions WHERE pipeline_id = %(id)s AND deployed_at IS NOT NULL;

-- name: payers
SELECT pipeline, bool_or(origin IS NULL) FROM rowmill.answers GROUP BY 1;

-- name: written_rows
SELECT {grain} AS grain, _input_hash, _request_hash, _written_at FROM {target} t WHERE _generation IS NOT NULL;

-- name: no_written_rows
SELECT NULL::text COLLATE "C" AS grain, NULL::bytea AS _input_hash, NULL::uuid AS _request_hash,
       NULL::timestamptz AS _written_at WHERE false;

-- name: existing
-- A part of WITH: each grain of the source, with what the target holds for it. The target of a pipeline that is not
-- running may still have the rows that are gone.
existing AS MATERIALIZED (
    SELECT * FROM (SELECT DISTINCT grain FROM ({present}) s WHERE grain IS NOT NULL) s LEFT JOIN ({written}) t USING (grain)
);

-- name: update
-- Until an answer has an origin, it is known to be a deleted row's only if it was that row's last result.
-- A key that was seen to be deleted, and now has other inputs, belongs to a new row.
-- `since` is never before the deletion, so that a reload has the whole period.
WITH {existing}, unwritten AS (
    SELECT {row_hash} AS row_hash, min(marked_at) AS marked_at FROM (
        SELECT grain, marked_at FROM rowmill.pending WHERE pipeline_id = %(id)s AND answered
        UNION ALL SELECT grain, marked_at FROM rowmill.claims WHERE pipeline_id = %(id)s
    ) marks GROUP BY 1
), judged AS MATERIALIZED (
    SELECT * FROM (
        SELECT a.request_hash, o.since IS NOT NULL AS is_listed,
               CASE WHEN used.result_hash IS NOT NULL THEN false
                    WHEN a.origin IS NULL THEN coalesce(by_result.result_hash, held.result_hash) IS NOT NULL
                    WHEN e.grain IS NULL THEN true
                    WHEN e._input_hash IS NOT NULL AND e.inputs_hash = substr(a.origin, 9) THEN false
                    WHEN u.marked_at <= a.answered_at THEN false
                    WHEN %(mixes_rows)s THEN true
                    ELSE e._input_hash IS NOT NULL AND (o.since IS NOT NULL OR (r.removed_at > a.answered_at) IS TRUE)
               END AS is_orphaned,
               CASE WHEN %(is_due_now)s THEN '-infinity'
                    WHEN held.result_hash IS NOT NULL OR e.grain IS NULL AND gone.grain IS NOT NULL THEN now()
                    ELSE greatest(a.answered_at, coalesce(greatest(r.removed_at, by_result.removed_at), e._written_at, now()))
               END AS since
        FROM rowmill.answers a
        LEFT JOIN (SELECT *, {row_hash} AS row_hash, {inputs_hash} AS inputs_hash FROM existing) e
            ON e.row_hash = substr(a.origin, 1, 8)
        LEFT JOIN (SELECT grain, {row_hash} AS row_hash FROM ({written}) t) gone ON gone.row_hash = substr(a.origin, 1, 8)
        LEFT JOIN (SELECT DISTINCT _request_hash AS result_hash FROM existing) used ON used.result_hash = {result_hash}
        LEFT JOIN (SELECT DISTINCT _request_hash AS result_hash FROM ({written}) t) held ON held.result_hash = {result_hash}
        LEFT JOIN unwritten u ON u.row_hash = substr(a.origin, 1, 8)
        LEFT JOIN rowmill.removed_rows r ON r.pipeline = a.pipeline AND r.row_hash = substr(a.origin, 1, 8)
        LEFT JOIN (SELECT result_hash, max(removed_at) AS removed_at FROM rowmill.removed_rows GROUP BY 1) by_result
            ON by_result.result_hash = {result_hash}
        LEFT JOIN rowmill.orphaned_answers o ON o.request_hash = a.request_hash
        WHERE a.pipeline = %(name)s
    ) answers WHERE is_orphaned <> is_listed OR is_orphaned AND %(is_due_now)s
), unlisted AS (
    DELETE FROM rowmill.orphaned_answers WHERE request_hash IN (SELECT request_hash FROM judged WHERE NOT is_orphaned)
)
INSERT INTO rowmill.orphaned_answers AS o SELECT request_hash, max(since) FROM judged WHERE is_orphaned GROUP BY 1 ORDER BY 1
{keep_earliest};

-- name: keep_earliest
ON CONFLICT (request_hash) DO UPDATE SET since = least(o.since, excluded.since);

-- name: add_of_row
-- An answer that turns out to be another row's too loses its link to this row, so the next erasure checks it again.
WITH erased AS (SELECT %(grain)s::text AS grain), chosen AS MATERIALIZED (
    SELECT request_hash, pipeline = %(name)s AND substr(origin, 1, 8) = {row_hash} AS is_own FROM rowmill.answers a
    WHERE pipeline = %(name)s AND substr(origin, 1, 8) = {row_hash}
       OR (SELECT result_hash FROM rowmill.removed_rows WHERE pipeline = %(name)s AND row_hash = {row_hash}) IN ({result_hashes})
), unlinked AS ({unlink_own})
INSERT INTO rowmill.orphaned_answers AS o SELECT request_hash, '-infinity' FROM chosen {keep_earliest};

-- name: add_unlinked
WITH {existing}
INSERT INTO rowmill.orphaned_answers AS o SELECT request_hash, '-infinity' FROM rowmill.answers a
WHERE coalesce(origin, '') = '' AND {is_unused}
{keep_earliest};

-- name: is_unused
pipeline = %(name)s AND NOT EXISTS (SELECT FROM existing WHERE _request_hash = {result_hash});

-- name: needs_relinking
WITH {existing}
SELECT EXISTS (SELECT FROM rowmill.answers a WHERE origin IS NULL AND {is_unused});

-- name: add_of_unknown_payers
INSERT INTO rowmill.orphaned_answers AS o SELECT request_hash, '-infinity' FROM rowmill.answers
WHERE pipeline <> ALL(%(known)s::text[])
{keep_earliest};

-- name: is_due
since <= coalesce(now() - %(age)s::interval, '-infinity');

-- name: are_due
SELECT EXISTS (SELECT FROM rowmill.orphaned_answers WHERE {is_due});

-- name: spare_used
-- A dead letter has a result's hash if its answer was good and only the write or the refinement failed.
WITH {existing}
DELETE FROM rowmill.orphaned_answers o WHERE {result_hash} IN (
    SELECT _request_hash FROM existing
    UNION ALL
    SELECT result_hash FROM rowmill.dead_letters d JOIN existing USING (grain) WHERE pipeline_id = %(id)s AND state <> 'discarded'
);

-- name: delete_due
WITH chosen AS (DELETE FROM rowmill.orphaned_answers WHERE {is_due} RETURNING request_hash)
{delete_chosen};

-- name: count_due
SELECT count(*) FROM rowmill.orphaned_answers WHERE {is_due};
