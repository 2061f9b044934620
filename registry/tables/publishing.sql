-- name: insert
INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {staged} s;

-- name: delete
DELETE FROM {target} t WHERE {scope};

-- name: delete_missing
DELETE FROM {target} t WHERE {scope} AND NOT EXISTS (SELECT FROM {staged} s WHERE {same_key});

-- name: merge
MERGE INTO {target} t USING {staged} s ON {same_key}
WHEN MATCHED AND {differs} THEN UPDATE SET {assignments}
WHEN NOT MATCHED THEN INSERT ({columns}) OVERRIDING SYSTEM VALUE VALUES ({values});

-- name: repeated_or_null_keys
-- Finds both in one pass, with one example for each combination of NULL columns.
SELECT DISTINCT ON (rows > 1, nulls) * FROM (
    SELECT json_build_array({key}) AS key, count(*) AS rows, ARRAY[{nulls}] AS nulls
    FROM {staged} s GROUP BY {key} HAVING count(*) > 1 OR num_nulls({key}) > 0
) unusual;

-- name: matched_twice
SELECT to_jsonb(t.*)::text FROM {target} t
WHERE (t.tableoid, t.ctid) = (SELECT part, old FROM {pairs} GROUP BY 1, 2 HAVING count(*) > 1 LIMIT 1);

-- name: update_pairs
UPDATE {target} t SET {assignments} FROM {pairs} p JOIN {staged} s ON s.ctid = p.new
WHERE t.tableoid = p.part AND t.ctid = p.old AND {differs};

-- name: insert_unpaired
INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE
SELECT {values} FROM {staged} s WHERE NOT EXISTS (SELECT FROM {pairs} p WHERE p.new = s.ctid);

-- name: rows_not_given
SELECT {values} FROM {target} t WHERE NOT EXISTS (SELECT FROM {staged} s WHERE {same_key});
