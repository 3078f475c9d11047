from elocute.text.bert.tensorflow import Bundle, TensorFlowImporter  # noqa: F401
