CREATE TABLE orders (id bigint PRIMARY KEY, total numeric NOT NULL, shipped_at timestamptz);
CREATE TABLE shipped_orders (LIKE orders INCLUDING ALL);
CREATE TABLE tickets (id bigint PRIMARY KEY, body text NOT NULL, priority text NOT NULL DEFAULT 'normal');
