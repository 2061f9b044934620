# It deletes from the table that it watches, which does not start it again.
name: archive_orders
kind: job
trigger: {kind: change, tables: [orders], settle: 10s}
steps:
  - name: move
    type: sql
    sql: |
      WITH shipped AS (DELETE FROM orders WHERE shipped_at IS NOT NULL RETURNING *)
      INSERT INTO shipped_orders SELECT * FROM shipped
