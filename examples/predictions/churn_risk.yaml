name: churn_risk
kind: enrich
description: Each subscriber's risk of leaving, by the newest approved version of the model that churn_training saves.
source: subscribers
target: churn_risk
trigger: {kind: change}
transform:
  type: predict
  model: churn
  outputs:
    - {column: will_churn}
    - {column: risk, probability_of: true}
