"""All that exists only for the programs that elocute replaces: their flags, files and logs."""
