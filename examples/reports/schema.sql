CREATE TABLE customers (id bigint PRIMARY KEY, name text NOT NULL, country text NOT NULL);
CREATE TABLE purchases (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    customer_id bigint NOT NULL REFERENCES customers,
    day date NOT NULL DEFAULT current_date,
    amount numeric(10, 2) NOT NULL,
    is_refunded boolean NOT NULL DEFAULT false
);

INSERT INTO customers VALUES (1, 'Harbour Books', 'IE'), (2, 'Alpine Tools', 'AT');
INSERT INTO purchases (customer_id, day, amount, is_refunded) VALUES
    (1, current_date - 1, 120.00, false),
    (1, current_date, 35.50, true),
    (2, current_date, 480.00, false);
