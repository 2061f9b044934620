-- name: add
INSERT INTO rowmill.notifications AS n (recipient, events) VALUES (%(recipient)s, %(events)s)
ON CONFLICT (installation_id, recipient) WHERE attempts = 0 AND NOT is_test
DO UPDATE SET events = n.events || excluded.events;

-- name: add_test
INSERT INTO rowmill.notifications (recipient, events, is_test) VALUES (%(recipient)s, %(events)s, true) RETURNING id;

-- name: is_ours
-- A restored copy sends nothing that its original had yet to send.
installation_id = (SELECT rowmill.installation_id());

-- name: claim_due
UPDATE rowmill.notifications SET attempts = attempts + 1, first_tried_at = coalesce(first_tried_at, now()),
    send_at = now() + make_interval(secs => %(lease)s)
WHERE id = ANY(ARRAY(
    SELECT id FROM rowmill.notifications n WHERE state = 'waiting' AND send_at <= now() AND {is_ours} AND (
        is_test OR attempts > 0 OR NOT EXISTS (
            SELECT FROM rowmill.notifications
            WHERE state = 'waiting' AND recipient = n.recipient AND id < n.id AND NOT is_test AND {is_ours}
        ) AND (
            SELECT coalesce(max(finished_at) + make_interval(
                secs => %(unit)s * least(2 ^ least(count(*) - 1, 20), %(longest)s)
            ) <= now(), true)
            FROM rowmill.notifications WHERE recipient = n.recipient AND NOT is_test
              AND finished_at > now() - make_interval(secs => %(unit)s * %(window)s)
        )
    ) FOR UPDATE SKIP LOCKED
))
RETURNING *;

-- name: renew
UPDATE rowmill.notifications SET send_at = now() + make_interval(secs => %(lease)s)
WHERE id = %(id)s AND attempts = %(attempts)s AND state = 'waiting';

-- name: note_delivered
UPDATE rowmill.notifications SET state = 'delivered', error = NULL, finished_at = now() WHERE id = %(id)s;

-- name: note_failure
-- The count of attempts keeps a beat that has lost its claim from overwriting what a later attempt found.
UPDATE rowmill.notifications SET error = %(error)s, send_at = now() + make_interval(secs => %(wait)s),
    (state, finished_at) = (
        SELECT CASE WHEN is_over THEN 'failed' ELSE 'waiting' END, CASE WHEN is_over THEN now() END
        FROM (SELECT first_tried_at + make_interval(secs => %(try_for)s) <= now()) tried (is_over)
    )
WHERE id = %(id)s AND attempts = %(attempts)s AND state = 'waiting';

-- name: give_up
UPDATE rowmill.notifications SET state = 'failed', error = %(error)s, finished_at = now()
WHERE id = ANY(%(ids)s::bigint[]) AND state = 'waiting';

-- name: by_ids
SELECT * FROM rowmill.notifications WHERE id = ANY(%(ids)s::bigint[]) ORDER BY id;

-- name: recent
SELECT * FROM rowmill.notifications WHERE id < %(before)s AND (error IS NOT NULL OR NOT %(only_failed)s) AND {is_ours}
ORDER BY id DESC LIMIT %(limit)s;

-- name: failing
SELECT recipient, error FROM (
    SELECT DISTINCT ON (recipient) recipient, error FROM rowmill.notifications
    WHERE (error IS NOT NULL OR state = 'delivered') AND {is_ours} ORDER BY recipient, coalesce(finished_at, now()) DESC
) latest
WHERE error IS NOT NULL;
