"""Where rows come from: partitions of files and frames."""
