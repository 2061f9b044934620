-- name: queued
SELECT now(), c.grain IS NOT NULL AS is_claimed, e.grain IS NOT NULL AS is_marked, e.live IS TRUE AS is_live,
       (greatest(e.force, c.force) = 'answers') IS TRUE AS is_forced, coalesce(e.attempts, 0) AS attempts,
       e.batch_id IS NOT NULL AS is_in_batch,
       EXISTS (SELECT FROM rowmill.backfills WHERE id = e.backfill_id AND state = 'paused' AND NOT e.live) AS is_backfill_paused,
       g.dirty IS TRUE AS is_group_unready, (g.capped_until > now()) IS TRUE AS is_group_capped,
       EXISTS (SELECT FROM rowmill.skipped WHERE pipeline_id = %(id)s AND grain = %(grain)s) AS is_skipped,
       {is_backfilling} AS is_loading,
       (
           SELECT json_build_object('id', id, 'stage', stage, 'error', error, 'raw_answer', raw_answer,
                                    'failed_at', failed_at, 'is_discarded', state = 'discarded')
           FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND grain = %(grain)s AND state <> 'requeued'
       ) AS failure
FROM (SELECT) one_row
LEFT JOIN rowmill.pending e ON e.pipeline_id = %(id)s AND e.grain = %(grain)s
LEFT JOIN rowmill.claims c ON c.pipeline_id = %(id)s AND c.grain = %(grain)s
LEFT JOIN rowmill.groups g ON g.pipeline_id = %(id)s AND g.grain = %(grain)s;

-- name: is_backfilling
EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL);

-- name: has_work
SELECT EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s) OR {is_backfilling};
