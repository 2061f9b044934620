CREATE TABLE cities (id int PRIMARY KEY, country text NOT NULL);
CREATE TABLE buyers (id bigint PRIMARY KEY, name text NOT NULL, city_id int REFERENCES cities);
CREATE TABLE purchases (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    buyer_id bigint NOT NULL REFERENCES buyers,
    amount numeric(10, 2) NOT NULL
);
CREATE INDEX ON buyers (city_id);
CREATE INDEX ON purchases (buyer_id);

INSERT INTO cities VALUES (1, 'DE'), (2, 'FR');
INSERT INTO buyers VALUES (1, 'Bakery', 1), (2, 'Bookshop', 2), (3, 'Florist', NULL);
INSERT INTO purchases (buyer_id, amount) VALUES (1, 80.00), (1, 45.50), (2, 19.90), (3, 240.00);
