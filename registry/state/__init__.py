"""The tables that describe pipelines and the fleet. Each table is written by one module here, and by no other."""
