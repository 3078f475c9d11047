"""Heads: encoder frames -> tokens. A head owns its loss, its searches and its export graphs.

Training and validation ask a head only for its `losses`. Each row of a batch has its own
`Conditioning`: a language, a task and a prompt. After a search, the head's `timed` and `scored`
give a hypothesis its frames and probabilities. `timed` is also the forced aligner.

The autoregressive head's KV cache is preallocated, and doubles when it fills. An utterance's
hypotheses share one row of it, and each has a mask of its own tokens, so a beam copies no keys. A
step's shapes thus seldom change, and a GPU replays it as one graph.
"""
