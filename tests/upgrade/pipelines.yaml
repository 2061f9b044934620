# Every kind of pipeline, in the first release's syntax. The simulator answers the output `echo` with the prompt.
name: answered
kind: enrich
source: tickets
target: answered
trigger: {kind: change}
transform: {model: "sim/${RUN}-answered", prompt: "{{body}}", outputs: [{column: echo}]}
---
name: queued
kind: enrich
source: tickets
target: queued
trigger: {kind: change}
transform: {model: "sim/${RUN}-queued", prompt: "{{body}}", outputs: [{column: echo}]}
---
name: chats
kind: enrich
source: messages
target: chats
trigger: {kind: group, group_by: chat_id, ready_when: {signal: is_last}}
transform:
  model: sim/${RUN}-chats
  prompt: "{{members}}"
  inputs: {text: {column: body}}
  outputs: [{column: echo}]
---
name: chat_sizes
kind: enrich
source: messages
target: chat_sizes
trigger: {kind: group, group_by: chat_id, ready_when: {signal: is_last}}
transform: {type: sql, outputs: [{column: messages, expression: count(*)}]}
---
name: doubled
kind: enrich
source: orders
target: doubled
trigger: {kind: change}
transform: {type: sql, outputs: [{column: twice, expression: amount * 2}]}
---
name: polled
kind: enrich
source: large_orders
target: polled
capture: {cursor: updated_at}
trigger: {kind: change}
transform: {type: sql, outputs: [{column: half, expression: amount / 2}]}
---
name: by_channel
kind: aggregate
source: orders
target: by_channel
trigger: {kind: change}
group_by: [channel]
measures: [{name: orders, function: count}, {name: twice, function: sum, column: doubled.twice}]
---
name: kept_totals
kind: aggregate
source: orders
target: kept_totals
trigger: {kind: change}
on_source_delete: keep
group_by: [customer]
measures: [{name: orders, function: count}, {name: total, function: sum, column: amount}]
---
name: kept_maxima
kind: aggregate
source: orders
target: kept_maxima
trigger: {kind: change}
on_source_delete: keep
group_by: [customer]
measures: [{name: largest, function: max, column: amount}]
---
name: reports
kind: sql
sql: CREATE OR REFRESH TABLE amounts KEY (id) AS SELECT id, amount FROM orders
---
name: order_counts
kind: sql
sources: {orders: orders}
stages: [{name: counted, sql: SELECT count(*) AS orders FROM orders}]
destination: {table: order_counts, mode: append}
---
name: import_prices
kind: job
steps:
  - {name: file, type: fetch, url: "${PRICE_LIST}"}
  - {name: keep, type: upsert, input: file, table: prices, key: sku}
  - {name: changed, type: refresh, connection: shop, table: "${RUN}_shipments", cursor: id}
  - {name: copy, type: upsert, input: changed, table: shipments, key: id}
---
name: slow_job
kind: job
steps:
  - {name: rows, type: read, table: tickets, where: id <= 3}
  - {name: pause, type: wait, duration: 1h}
  - {name: keep, type: upsert, input: rows, table: first_tickets, key: id}
