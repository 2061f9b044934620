name: job_facts
kind: enrich
description: Described values, a bounded number and a nested document for each advertisement.
source: job_ads
target: job_facts
trigger: {kind: change}
transform:
  model: ${MODEL}
  prompt: "Extract the facts of this job advertisement.\n\n{{body}}"
  outputs:
    - column: workplace
      values:
        remote: No office days are required
        hybrid: Some days are at the office
        on_site: Every day is at the workplace
    - {column: years, type: integer, min: 0, max: 40, description: The years of experience that it asks for}
    - column: details
      schema:
        type: object
        properties:
          skills:
            type: array
            maxItems: 5
            items: {type: string, maxLength: 40}
          pay:
            type: object
            description: Only if the advertisement names it
            properties:
              currency: {enum: [EUR, GBP, USD]}
              yearly_up_to: {type: integer, minimum: 0, maximum: 1000000}
            required: [currency, yearly_up_to]
        required: [skills]
budget: {calls: 1000}
