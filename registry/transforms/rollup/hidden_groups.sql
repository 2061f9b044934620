-- name: with_hidden_state
-- Adds the totals of a hidden group to the query `held`, which finds a group's row in the target.
SELECT t.tid, t.table_id,
       coalesce((SELECT state FROM rowmill.hidden_groups WHERE pipeline_id = {id} AND digest = {digest}), t.held) AS held
FROM (SELECT) one LEFT JOIN ({held}) t ON true;

-- name: store
-- A WITH clause that stores the totals of the hidden groups in `fresh`, and forgets the others.
WITH fresh AS MATERIALIZED (
    SELECT *, coalesce(state[1] > 0 AND NOT is_shown, false) AS is_hidden FROM ({fresh}) f
), hidden AS (
    INSERT INTO rowmill.hidden_groups AS h SELECT {id}, {digest}, state FROM fresh f WHERE is_hidden
    ON CONFLICT (pipeline_id, digest) DO UPDATE SET state = excluded.state WHERE h.state <> excluded.state
), forgotten AS (
    DELETE FROM rowmill.hidden_groups
    WHERE pipeline_id = {id} AND digest = ANY(ARRAY(SELECT {digest} FROM fresh f WHERE NOT is_hidden))
);

-- name: purge
DELETE FROM rowmill.hidden_groups WHERE pipeline_id = %(id)s;
