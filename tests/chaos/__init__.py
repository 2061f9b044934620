"""`make chaos`: a fleet works on changing rows through seeded faults, and is then held to Rowmill's promises."""
