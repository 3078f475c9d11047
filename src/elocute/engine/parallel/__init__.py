"""Several processes on one run: finding one another, the device mesh, and the strategies.

Every process runs the same loop, and loads its `Shard` of the global batch. The counts are summed
over the ranks before the model runs, so the gradient equals that of a single process. A rank with
no examples runs a stand-in of weight zero, since the others wait for it. After each step the ranks
agree on whether to save or stop.

A strategy wraps the task's model from outside, and keeps its parameters' names. Norms, for clipping
and for LAMB, are summed over just the axes that a tensor is split on. The first and last pipeline
stages both hold the tied embedding, and add up its gradients. Saves are written by a thread, which
has a process group to itself.

The waiting in `rendezvous` is our own: torch's static handler does not meet again for a restart,
and its dynamic one neither keeps `--node_id` nor outlives node 0.
"""
