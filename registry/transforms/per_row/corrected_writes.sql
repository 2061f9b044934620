-- name: what_to_check
SELECT {exist}, {unwatched_until} IS NOT NULL;
