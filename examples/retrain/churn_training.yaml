name: churn_training
kind: job
description: Retrains the churn model, and approves it only if it is good enough and no worse than the served one.
trigger: {kind: schedule, cron: weekly}
steps:
  - {name: examples, type: read, table: subscribers, where: churned IS NOT NULL}
  - {name: parts, type: split, input: examples, test: 0.2, seed: 7, stratify: churned}
  - name: fit
    type: train
    input: parts
    label: churned
    features: [months, plan, last_message]
    algorithm: random_forest
    save_as: churn
  - {name: score, type: evaluate, input: parts, model: fit}
  - {name: served, type: use_model, model: churn, optional: true}
  - {name: served_score, type: evaluate, input: parts, model: served}
  - name: good
    type: quality_gate
    evaluation: score
    baseline: served_score
    conditions: ["accuracy >= 0.8", "f1 >= baseline - 0.01"]
  - {name: ship, type: package, model: fit, approved_by: good, save_as: churn_package}
