name: invoices
kind: enrich
description: The target names its source by a foreign key, and its columns give the types and descriptions.
target: invoices
filter: headers ->> 'subject' ILIKE '%invoice%'
trigger: {kind: schedule, cron: "0 */5 * * * *"}
transform:
  model: ${MODEL}
  request_template:
    messages:
      - {role: system, content: You extract the facts of an invoice from a mail.}
      - {role: user, content: "{{heading}}\n\n{{body}}"}
  inputs:
    heading:
      jsonata: headers.from & " wrote " & headers.subject
  outputs:
    - {column: reference, jsonata: $uppercase(reference)}
    - {column: total}
    - {column: currency}
    - {column: due_on, nullable: true}
budget: {calls: 1000, tokens: 5000000}
