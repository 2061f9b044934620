name: receipt_totals
kind: enrich
description: Reads the shop and the total from a photo or a scan of each receipt.
source: receipts
target: receipt_totals
trigger: {kind: change}
transform:
  model: ${MODEL}
  reasoning: none
  prompt: "Read this receipt. The employee's note on it: {{note}}"
  inputs:
    photo: {column: photo_url, as: image}
    scan: {column: scan, as: document}
  outputs:
    - {column: shop, nullable: true, description: The name of the shop}
    - {column: total, type: numeric, nullable: true, description: "The amount paid, with tax"}
