CREATE OR REFRESH SOURCE VIEW paid AS
SELECT p.day, p.amount, c.id AS customer_id, c.name, c.country
FROM purchases p JOIN customers c ON c.id = p.customer_id
WHERE NOT p.is_refunded;

-- It equals its SELECT after each run. With KEEP ROWS after the key, days whose purchases have gone would stay.
CREATE OR REFRESH TABLE revenue_by_day KEY (day, country) AS
SELECT day, country, sum(amount) AS revenue FROM paid GROUP BY day, country;
