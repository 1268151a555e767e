"""One run, wherever its nodes are: the experiment, its observer, its results and their folder."""
