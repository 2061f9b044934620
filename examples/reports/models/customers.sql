-- It has no KEY, so each run rebuilds it.
CREATE OR REFRESH TABLE best_customers AS
SELECT name, sum(amount) AS spent, sum(amount) / (SELECT sum(revenue) FROM revenue_by_day) AS share
FROM paid GROUP BY customer_id, name
ORDER BY spent DESC LIMIT {{ vars.top }}::integer;
