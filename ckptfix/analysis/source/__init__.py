"""Finding source files, on disk or in git, and parsing the parts that are needed."""
