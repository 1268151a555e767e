"""One algorithm a file, in a folder for each problem, beside that family's maths."""
