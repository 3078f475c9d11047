"""Other runs and other programs' checkpoints -> named tensors, and the settings they imply.

`load` builds a model from a `Source` alone, with no run. A `NameMap` renames tensors in both
directions. A `ModelPath` lists a hub model's files, and downloads its weights only at
`read_tensors`, so an importer's checks of the config come first. The PEFT importer hands the base's
importer a `ModelPath` whose tensors have the LoRA merged in.
"""
