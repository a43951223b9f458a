"""Sources of data (frames, files, streams), read into tables of plain columns."""
