name: revenue_per_country
kind: aggregate
source: purchases
target: revenue_per_country
lookups:
  buyer: {table: buyers}
  city: {table: cities, on: {id: buyer.city_id}}
trigger: {kind: change}
group_by: [city.country]
measures:
  - {name: purchases, function: count}
  - {name: revenue, function: sum, column: amount}
having: revenue >= 100
---
name: large_buyers
kind: aggregate
target: large_buyers
trigger: {kind: change}
sql: |
  INSERT INTO large_buyers (name, revenue)
  SELECT b.name, sum(p.amount)
  FROM purchases p JOIN buyers b ON b.id = p.buyer_id
  GROUP BY b.id
  HAVING sum(p.amount) >= 100
---
name: total_revenue
kind: aggregate
source: purchases
target: total_revenue
trigger: {kind: change}
group_by: []
measures:
  - {name: revenue, function: sum, column: amount}
