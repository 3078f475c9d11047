"""A folder for each family of models. Only the registry leads into one."""
