name: hotel_findings
kind: enrich
description: A row in hotel_complaints for each complaint in a review.
source: hotel_reviews
target: hotel_findings
trigger: {kind: change}
transform:
  model: ${MODEL}
  prompt: "List what this guest complains about, if anything.\n\n{{body}}"
  outputs:
    - table: hotel_complaints
      max_items: 4
      outputs:
        - {column: topic, values: [cleanliness, noise, price, staff, food]}
        - {column: severity, type: integer, min: 1, max: 5, description: 5 is the worst}
    - {column: would_return, type: boolean}
budget: {calls: 1000}
---
name: complaints_by_topic
kind: aggregate
description: A child table is a source like any other.
source: hotel_complaints
target: complaints_by_topic
trigger: {kind: change}
group_by: [topic]
measures:
  - {name: complaints, function: count}
  - {name: mean_severity, function: avg, column: severity}
