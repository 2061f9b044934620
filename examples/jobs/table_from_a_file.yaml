name: table_from_a_file
kind: job
description: Keeps a price list current from a supplier's file.
trigger: {kind: schedule, cron: "0 30 6 * * *", timezone: Europe/Berlin}
steps:
  - {name: file, type: fetch, url: "${PRICE_LIST}"}
  - {name: keep, type: upsert, input: file, table: prices, key: sku}
  - {name: sound, type: validate, input: keep, required: [price], rules: [price > 0], on_failure: warn}
  - name: tell
    type: email
    depends_on: sound
    to: ${RECIPIENT}
    subject: "{{ job.name }} changed {{ step.keep.rows_written }} prices"
