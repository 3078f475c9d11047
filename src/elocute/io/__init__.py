"""Reading and writing files, on disk and in object stores."""
