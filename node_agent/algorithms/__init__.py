"""A folder for each problem, and in it a file for each algorithm. Subfolders hold what they share."""
