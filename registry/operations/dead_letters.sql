-- name: page
SELECT id, grain, stage::text, backfill_id AS run, error, generation, attempts, failed_at,
       CASE WHEN %(with_answer)s THEN raw_answer END AS raw_answer
FROM rowmill.dead_letters WHERE {matches_filter} AND id < %(before)s ORDER BY id DESC LIMIT %(limit)s;

-- name: count
SELECT count(*), coalesce(max(failed_at), now()) FROM rowmill.dead_letters WHERE {matches_filter};
