"""What typed configs are made of, and how settings from recipes, files and flags become one."""
