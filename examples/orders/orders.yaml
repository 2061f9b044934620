name: order_sizes
kind: enrich
source: orders
target: order_sizes
trigger: {kind: change}
transform:
  type: sql
  outputs:
    - {column: size, expression: "CASE WHEN amount >= 1000 THEN 'large' ELSE 'small' END"}
---
name: revenue_per_day
kind: aggregate
source: orders
target: revenue_per_day
trigger: {kind: change}
group_by:
  - {column: created_at, period: day, timezone: Europe/Berlin, as: day}
  - {column: order_sizes.size}
measures:
  - {name: orders, function: count}
  - {name: revenue, function: sum, column: amount}
  - {name: countries, function: count, column: country, distinct: true}
