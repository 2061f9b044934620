-- name: rows
SELECT {position}, {whole_key}, {values}, {source}, t._generation, t._written_at, {is_outdated}, {answered_by}, {grain}
FROM (SELECT * FROM {candidates} t WHERE {condition} ORDER BY {order} LIMIT %(limit)s) t
LEFT JOIN LATERAL ({origin}) s ON true
ORDER BY {order};

-- name: members
-- One join serves all the groups, so a source without an index on the group's column is read once.
SELECT _grain, min(_total), json_agg({texts} ORDER BY _age DESC)
FROM (
    SELECT c.grain AS _grain, count(*) OVER (PARTITION BY c.grain) AS _total,
           row_number() OVER (PARTITION BY c.grain ORDER BY {newest_first}) AS _age {reads}
    FROM (SELECT DISTINCT unnest(%(grains)s::text[]) AS grain) c JOIN {source} s ON {in_group}
    WHERE {eligible}
) s
WHERE _age <= %(limit)s GROUP BY _grain;
