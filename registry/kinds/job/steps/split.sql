-- name: hash
-- docs/training.md states this rule, so that users can repeat a split elsewhere.
md5({seed} || ROW({unit})::text);

-- name: by_chance
-- The hash's first 32 bits, as a share from 0 to 1, choose the partition.
(ARRAY['test', 'validation', 'train'])[1 + width_bucket(
    ('x' || left({hash}, 8))::bit(32)::bigint / 4294967296::float8, ARRAY[{test}, {test} + {validation}]::float8[]
)];

-- name: stratified
-- A unit is a row or a group. New units fill what their stratum lacks of test and of validation, in the order of their
-- hashes. Units that have gone are remembered too, in case they come back.
WITH units AS (
    SELECT unit, stratum, earlier.partition FROM (
        SELECT {hash}::uuid AS unit, min(ROW({stratum})::text COLLATE "C") AS stratum FROM {table} s GROUP BY 1
    ) present LEFT JOIN {earlier} earlier USING (unit)
), lacking AS (
    SELECT stratum,
           greatest(0, round(count(*) * {test}) - count(*) FILTER (WHERE partition = 'test')) AS test,
           greatest(0, round(count(*) * {validation}) - count(*) FILTER (WHERE partition = 'validation')) AS validation
    FROM units GROUP BY stratum
)
SELECT unit, CASE WHEN place <= test THEN 'test' WHEN place <= test + validation THEN 'validation' ELSE 'train' END AS partition
FROM (
    SELECT unit, stratum, row_number() OVER (PARTITION BY stratum ORDER BY unit) AS place FROM units WHERE partition IS NULL
) new_units JOIN lacking USING (stratum)
UNION ALL SELECT unit, partition FROM {earlier} earlier;

-- name: boundaries
SELECT (percentile_disc(ARRAY[1 - {test} - {validation}, 1 - {test}]::float8[]) WITHIN GROUP (ORDER BY {time}))::text[],
       count(*) - count({time})
FROM {table} s;

-- name: by_time
CASE WHEN {time} <= {train} THEN 'train' WHEN {time} <= {validation} THEN 'validation' ELSE 'test' END;
