"""Every built-in component. A new one is its own file, and one line here."""

from elocute.registry import Registry

TASKS = Registry(
    "task",
    {
        "asr": "speech.asr.config:AsrConfig",
        "pretrain": "text.pretraining.config:PretrainingConfig",
        "classify_text": "text.classification.config:TextClassificationConfig",
        "tag_text": "text.tagging.config:TaggingConfig",
        "punctuate": "text.punctuation.config:PunctuationConfig",
        "answer": "text.answering.config:AnsweringConfig",
        "classify_audio": "speech.classification.config:AudioClassificationConfig",
    },
)
FEATURES = Registry(
    "feature extractor",
    {
        "kaldi": "speech.features.kaldi:KaldiConfig",
        "mlperf": "speech.features.mlperf:MlperfFeaturesConfig",
        "fambench": "speech.features.fambench:FambenchFeaturesConfig",
        "nemo": "speech.features.nemo:NemoFeaturesConfig",
        "tfasr": "speech.features.tfasr:TfasrFeaturesConfig",
        "whisper": "speech.features.whisper:WhisperFeaturesConfig",
        "wav2vec2": "speech.features.wav2vec2:Wav2Vec2Config",
        "wav2vec2-convolutions": "speech.features.wav2vec2:ConvolutionsConfig",
    },
)
ENCODERS = Registry(
    "encoder",
    {
        "conformer": "speech.encoders.conformer:ConformerConfig",
        "fastconformer": "speech.encoders.fastconformer:FastConformerConfig",
        "lstm": "speech.encoders.lstm:LSTMEncoderConfig",
        "tfasr": "speech.encoders.tfasr:TfasrEncoderConfig",
        "whisper": "speech.encoders.whisper:WhisperEncoderConfig",
        "wav2vec2": "speech.encoders.wav2vec2:Wav2Vec2EncoderConfig",
    },
)
HEADS = Registry(
    "head",
    {
        "transducer": "speech.heads.transducer.head:TransducerConfig",
        "tdt": "speech.heads.transducer.tdt:TdtConfig",
        "ctc": "speech.heads.ctc.head:CtcConfig",
        "attention": "speech.heads.attention.head:AttentionConfig",
    },
)
PREDICTORS = Registry(
    "predictor",
    {
        "stateless": "speech.heads.transducer.predictors:StatelessConfig",
        "lstm": "speech.heads.transducer.predictors:LSTMPredictorConfig",
        "mlperf": "speech.heads.transducer.predictors:MlperfPredictorConfig",
        "tfasr": "speech.heads.transducer.tfasr_predictor:TfasrPredictorConfig",
    },
)
TEXT_CLASSIFIERS = Registry(
    "text classifier",
    {
        "words": "text.classification.words:WordModelConfig",
        "bert": "text.classification.bert:BertClassifierConfig",
    },
)
LOSS_TERMS = Registry("loss term", {})
OPTIMIZERS = Registry(
    "optimizer",
    {
        "adamw": "engine.optimizers.adamw:AdamWConfig",
        "adafactor": "engine.optimizers.adafactor:AdafactorConfig",
        "lamb": "engine.optimizers.lamb:LambConfig",
        "muon": "engine.optimizers.muon:MuonConfig",
        "rmsprop": "engine.optimizers.rmsprop:RMSpropConfig",
    },
)
LOGGERS = Registry(
    "logger",
    {
        "wandb": "engine.loggers.wandb:WandbConfig",
        "mlflow": "engine.loggers.mlflow:MlflowConfig",
    },
)
# Readers and importers are tried in this order, and the first that recognises a path takes it.
READERS = Registry(
    "corpus reader",
    {
        "hub-dataset": "data.readers.hugging_face:HubDatasetReader",
        "kaldi": "data.readers.kaldi:KaldiReader",
        "lhotse-shar": "data.readers.shar:SharReader",
        "nemo-tarred": "data.readers.nemo:TarredReader",
        "tar": "data.readers.tar:TarReader",
        "arrow": "data.readers.hugging_face:ArrowReader",
        "saved-dataset": "data.readers.hugging_face:SavedDatasetReader",
        "tfrecord": "data.readers.tfrecords:TfrecordReader",
        "shard-folder": "data.readers.folders:ShardFolderReader",
        "librispeech": "data.readers.folders:LibriSpeechReader",
        "transcripts": "data.readers.beside:TranscriptsReader",
        "manifest-folder": "data.readers.folders:ManifestFolderReader",
        "splits": "data.readers.splits:SplitsReader",
        "metadata-folders": "data.readers.folders:MetadataFoldersReader",
        "table-folder": "data.readers.folders:TableFolderReader",
        "other-transcripts": "data.readers.beside:OtherTranscriptsReader",
        "class-folders": "data.readers.folders:ClassFoldersReader",
        "one-class": "data.readers.folders:OneClassReader",
        "one-file": "data.readers.beside:OneFileReader",
        "json": "data.readers.manifests:JsonReader",
        "ljspeech": "data.readers.manifests:LjSpeechReader",
        "table": "data.readers.manifests:TableReader",
    },
)
IMPORTERS = Registry(
    "importer",
    {
        "run": "run.importer:RunImporter",
        "whisper": "speech.importers.whisper:WhisperImporter",
        "wav2vec2": "speech.importers.wav2vec2:Wav2Vec2Importer",
        "nemo": "speech.importers.nemo:NemoImporter",
        "hf-parakeet": "speech.importers.hf_parakeet:ParakeetImporter",
        "hf-bert": "text.importers.hugging_face:BertFolderImporter",
        "tensorflow": "text.importers.tensorflow:TensorFlowImporter",
        "paddle": "text.importers.paddle:PaddleImporter",
        "fluid": "text.importers.paddle:FluidImporter",
        "mlperf": "compat.mlperf_checkpoint:MlperfImporter",
        "torch-bert": "text.importers.hugging_face:BertFileImporter",
    },
)
EXPORTERS = Registry(
    "export format",
    {
        "onnx": "exporters.onnx:OnnxExporter",
        "sherpa-onnx": "speech.exporters.sherpa:SherpaExporter",
        "litert": "exporters.litert:LiteRTExporter",
        "mediapipe": "exporters.mediapipe:MediaPipeExporter",
        "hf": "exporters.hugging_face:HuggingFaceExporter",
        "nemo": "speech.exporters.nemo:NemoExporter",
        "elocute": "run.small_runs:SmallRunExporter",
    },
)
# Other programs' config files, by suffix.
CONFIG_READERS = {".txt": "elocute.compat.lingvo:apply_params"}
