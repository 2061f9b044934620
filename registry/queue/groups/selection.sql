-- name: whole_group
-- The definition of the window `whole_group`, over rows that have the sort columns.
whole_group AS (PARTITION BY {group} ORDER BY {sort_order} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING);

-- name: rank_columns
row_number() OVER whole_group AS _rank, bool_or(_is_member AND _is_preferred) OVER whole_group AS _has_preferred;

-- name: is_chosen
-- A condition on a row that has the rank columns.
_rank <= {limit} AND _is_member AND (_is_preferred OR NOT _has_preferred);

-- name: chosen_members
FROM (SELECT s.*, {rank_columns} FROM (SELECT s.*, {sort_columns} {members}) s WINDOW {whole_group}) s WHERE {is_chosen};
