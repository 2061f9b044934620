-- name: has_unwritten_answers
EXISTS (SELECT FROM rowmill.pending e WHERE e.pipeline_id = {pipeline_id} AND e.answered AND {is_claimable});
