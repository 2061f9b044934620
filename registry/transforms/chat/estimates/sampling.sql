-- name: source
SELECT c.relkind IN ('r', 'p', 'm') AS has_pages,
       coalesce((SELECT sum(pg_table_size(relid)) FROM pg_partition_tree(c.oid)), pg_table_size(c.oid))::bigint AS bytes
FROM pg_class c WHERE c.oid = %(table)s::regclass;

-- name: sample
SELECT *, tableoid::bigint << 32 | (ctid::text::point)[0]::bigint AS _page
FROM {source} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0);

-- name: of_sample
-- Rows are drawn a page at a time, so what counts is on how many pages an identity was met, and not how often.
WITH met AS MATERIALIZED (
    SELECT {identity} AS identity, _page AS page, count(*) AS rows, min({grain}) AS grain, min({time}) AS oldest
    FROM {rows} s WHERE {wanted} GROUP BY 1, 2
), identities AS MATERIALIZED (
    SELECT identity, count(*) AS pages, min(grain) AS grain FROM met GROUP BY 1
)
SELECT coalesce(sum(rows), 0)::bigint AS rows, count(DISTINCT page) AS pages, min(oldest) AS oldest, {tally} FROM met;

-- name: of_all
WITH identities AS MATERIALIZED (
    SELECT {identity} AS identity, 0 AS pages, count(*) AS rows, min({grain}) AS grain, min({time}) AS oldest
    FROM {rows} s WHERE {wanted} GROUP BY 1
)
SELECT coalesce(sum(rows), 0)::bigint AS rows, 0 AS pages, min(oldest) AS oldest, {tally} FROM identities;

-- name: tally
-- An identity is a hash, so the lowest ones are a fair draw.
(SELECT json_build_array(count(*), count(*) FILTER (WHERE pages = 1), count(*) FILTER (WHERE pages = 2)) FROM identities) AS met,
(SELECT coalesce(json_object_agg(grain, pages = 1), '{}')
 FROM (SELECT grain, pages FROM identities ORDER BY identity LIMIT {picks}) drawn) AS picks;
