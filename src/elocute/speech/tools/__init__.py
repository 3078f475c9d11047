"""Making corpora: aligning, labelling, checking and synthesising."""
