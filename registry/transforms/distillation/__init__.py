"""Distillation in the fleet: which rows a student answers, and how it is trained, audited and replaced.

`routing` works in each chunk. `reviews` runs on the training queue, and goes through `auditing`, `rounds` and
`retraining`. The statistics and the student itself are in `learning.distillation`.
"""
