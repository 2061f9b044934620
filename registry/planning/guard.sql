-- name: parse_tree
-- pg_depend would not do, because it leaves out the built-in functions.
SELECT ev_action::text FROM pg_rewrite WHERE ev_class = %(view)s::regclass;

-- name: objects_used
SELECT DISTINCT d.refclassid::bigint AS catalog_id, d.refobjid::bigint AS id
FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
WHERE r.ev_class = %(view)s::regclass AND d.refclassid <> 'pg_class'::regclass;

-- name: functions
-- Objects with an OID below 16384 came with PostgreSQL. An aggregate always claims to be immutable, so one that a user
-- made is judged by the functions that it is made of.
WITH called AS (
    SELECT unnest(%(ids)s::oid[]) AS id
), parts AS (
    SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn]::oid[]) AS id FROM pg_aggregate
    WHERE aggfnoid::oid IN (SELECT id FROM called) AND aggfnoid::oid >= 16384
)
SELECT p.proname::text AS name, p.provolatile::text AS volatility, p.oid < 16384 AS is_built_in, operator,
       p.provolatile = 's' AND (
           EXISTS (SELECT FROM pg_proc WHERE proname = p.proname AND oid < 16384 AND provolatile = 'i')
           OR EXISTS (SELECT FROM pg_operator WHERE oprcode = p.oid AND oid < 16384)
           OR EXISTS (SELECT FROM pg_cast WHERE castfunc = p.oid AND oid < 16384)
       ) AS reads_only_settings
FROM pg_proc p, LATERAL (
    SELECT min(o.oprname::text) AS operator FROM pg_depend d JOIN pg_operator o ON o.oid = d.objid
    WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = p.oid AND d.classid = 'pg_operator'::regclass
) operators
WHERE p.oid = ANY(ARRAY(SELECT id FROM called UNION SELECT id FROM parts)) AND p.provolatile <> 'i'
ORDER BY p.proname;

-- name: catalog_type
-- Reading or printing a value of these types looks a name up. Text search needs regconfig and regdictionary.
SELECT format_type(t.oid, NULL) FROM pg_type t
WHERE t.oid = ANY(%(ids)s::oid[]) AND t.oid < 16384 AND t.typname ~ '^_?(reg(?!config|dictionary)|aclitem)' LIMIT 1;

-- name: set_returning_name
SELECT proname::text FROM pg_proc WHERE proname = ANY(%(names)s::name[]) AND proretset ORDER BY 1;

-- name: volatile_name
SELECT proname::text FROM pg_proc WHERE proname = ANY(%(names)s::name[]) GROUP BY 1 HAVING bool_and(provolatile = 'v') ORDER BY 1;
