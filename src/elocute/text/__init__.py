"""Models that read: the BERT family, pretraining and classifiers."""
