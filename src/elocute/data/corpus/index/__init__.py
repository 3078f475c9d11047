"""The list of the utterances in a corpus: built once, kept on disk, and mapped by every rank."""
