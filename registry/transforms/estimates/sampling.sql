-- name: source
SELECT c.relkind IN ('r', 'p', 'm') AS has_pages,
       coalesce((SELECT sum(pg_table_size(relid)) FROM pg_partition_tree(c.oid)), pg_table_size(c.oid))::bigint AS bytes
FROM pg_class c WHERE c.oid = %(table)s::regclass;

-- name: sample
SELECT *, tableoid::bigint << 32 | (ctid::text::point)[0]::bigint AS _page
FROM {source} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0);

-- name: of_sample
-- The sample is drawn by the page, so it counts the pages on which an identity was seen, and not its rows.
WITH seen AS MATERIALIZED (
    SELECT {identity} AS identity, _page AS page, count(*) AS rows, min({grain}) AS grain, min({time}) AS oldest
    FROM {rows} s WHERE {wanted} GROUP BY 1, 2
), identities AS MATERIALIZED (
    SELECT identity, count(*) AS pages, min(grain) AS grain FROM seen GROUP BY 1
)
SELECT coalesce(sum(rows), 0)::bigint AS rows, count(DISTINCT page) AS pages, min(oldest) AS oldest, {tally} FROM seen;

-- name: of_all
WITH identities AS MATERIALIZED (
    SELECT {identity} AS identity, 0 AS pages, count(*) AS rows, min({grain}) AS grain, min({time}) AS oldest
    FROM {rows} s WHERE {wanted} GROUP BY 1
)
SELECT coalesce(sum(rows), 0)::bigint AS rows, 0 AS pages, min(oldest) AS oldest, {tally} FROM identities;

-- name: tally
-- An identity is a hash, so the lowest identities are a random choice.
(SELECT json_build_array(count(*), count(*) FILTER (WHERE pages = 1), count(*) FILTER (WHERE pages = 2)) FROM identities) AS seen,
(SELECT coalesce(json_object_agg(grain, pages = 1), '{}')
 FROM (SELECT grain, pages FROM identities ORDER BY identity LIMIT {picks}) drawn) AS picks;
