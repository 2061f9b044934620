-- name: new_rows
-- Copies are counted, because a table without a key may get a second row that equals the first. A recent row is
-- compared with the last run only, because it may have changed and changed back within one value of the cursor.
SELECT {columns} FROM (
    SELECT s.*, {identity} AS _rowmill_identity, row_number() OVER (PARTITION BY {identity}) AS _rowmill_copy FROM ({read}) s
) s LEFT JOIN (
    SELECT identity, count(*), count(*) FILTER (WHERE is_recent) FROM ({given}) given GROUP BY identity
) k (_rowmill_identity, _rowmill_copies, _rowmill_recent_copies) USING (_rowmill_identity)
WHERE CASE WHEN _rowmill_is_older THEN _rowmill_copy > coalesce(_rowmill_copies, 0) AND {is_comparable}
           ELSE _rowmill_copy > coalesce(_rowmill_recent_copies, 0) END;

-- name: within_last_read
-- The first release kept the identities of only its last read, which covered at least the values from its lowest on.
s.{cursor} >= (SELECT min(s.{cursor}) FROM ({read}) s WHERE {identity} IN (SELECT identity FROM {data}));

-- name: passed
SELECT identity FROM {before} b WHERE NOT EXISTS (SELECT FROM {now} n WHERE n.identity = b.identity);
