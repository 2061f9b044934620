"""What SQL pipelines and jobs share: runs, users' SQL, other databases, and the ways to write a table."""
