"""A path -> a checked list of examples.

A reader yields examples, or parts that another process can read, such as a shard or a run of lines.
As it goes, it calls `watch` on each file and folder that it depends on. `index` turns each part
into rows, keeps them with those files' stamps and the reader's warnings, and joins them into one
file. Raise `index.stored.VERSION` when a reader comes to make something else of a file.

An example's path always names the source and never a copy in the cache, so copies can be evicted at
any time. A `Url` is a `Path` whose I/O goes through fsspec, so readers need not tell the two apart.
"""
