CREATE TYPE channel AS ENUM ('web', 'shop');
CREATE TABLE tickets (id integer PRIMARY KEY, body text, note text, created_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE messages (id integer PRIMARY KEY, chat_id integer NOT NULL, body text, is_last boolean NOT NULL DEFAULT false);
CREATE INDEX ON messages (chat_id);
CREATE TABLE orders (
    id integer PRIMARY KEY, customer text NOT NULL, channel channel NOT NULL, amount numeric(10, 2),
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE VIEW large_orders AS SELECT * FROM orders WHERE amount > 10;

INSERT INTO tickets (id, body) SELECT n, 'ticket ' || n FROM generate_series(1, 20) n;
INSERT INTO messages SELECT n, n % 3, 'message ' || n, n IN (9, 10) FROM generate_series(1, 10) n;
INSERT INTO orders SELECT n, 'customer ' || n % 4, (enum_range(NULL::channel))[1 + n % 2], n FROM generate_series(1, 20) n;
