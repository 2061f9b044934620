-- name: find_token
-- The last column says whether to update last_used_at, which is kept to the minute.
SELECT id, name, role::text, is_link,
       (last_used_at > now() - interval '1 minute') IS NOT TRUE AND current_setting('transaction_read_only') = 'off'
FROM rowmill.tokens WHERE revoked_at IS NULL AND {condition};

-- name: by_token
digest = %(digest)s;

-- name: by_session
id = (SELECT token_id FROM rowmill.sessions s WHERE s.digest = %(digest)s AND expires_at > now());

-- name: note_use
UPDATE rowmill.tokens SET last_used_at = now()
WHERE id IN (SELECT id FROM rowmill.tokens WHERE id = %(id)s FOR NO KEY UPDATE SKIP LOCKED);

-- name: add_token
INSERT INTO rowmill.tokens (name, role, digest, is_link, created_by)
VALUES (%(name)s, %(role)s, %(digest)s, %(is_link)s, %(actor)s) ON CONFLICT DO NOTHING;

-- name: revoke_token
UPDATE rowmill.tokens SET revoked_at = now() WHERE name = %(name)s AND revoked_at IS NULL RETURNING id;

-- name: delete_link_token
DELETE FROM rowmill.tokens WHERE is_link AND name = %(name)s;

-- name: open_session
INSERT INTO rowmill.sessions VALUES (%(digest)s, %(id)s, now() + %(life)s);

-- name: close_session
DELETE FROM rowmill.sessions WHERE digest = %(digest)s;

-- name: revoked_author
-- A later token of the same name is somebody else. A sign-in link's token stands for the machine's user, and is never
-- revoked.
SELECT saved_by FROM rowmill.versions v WHERE pipeline_id = %(id)s AND generation = %(generation)s::integer AND EXISTS (
    SELECT FROM rowmill.tokens WHERE %(prefix)s || name = saved_by AND created_at <= saved_at AND revoked_at > saved_at
);
