"""Every built-in component. A new one is its own file, and one line here."""

from elocute.config.registry import Registry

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
# What trains each of those. Only `TaskConfig.build_task` asks, so inference imports no training.
TRAINING_TASKS = Registry(
    "task",
    {
        "asr": "speech.asr.task:RecognitionTask",
        "pretrain": "text.pretraining.task:PretrainingTask",
        "classify_text": "text.classification.task:TextClassificationTask",
        "tag_text": "text.tagging.task:TaggingTask",
        "punctuate": "text.tagging.task:TaggingTask",
        "answer": "text.answering.task:AnsweringTask",
        "classify_audio": "speech.classification.task:AudioClassificationTask",
    },
)
FEATURES = Registry(
    "feature extractor",
    {
        "kaldi": "speech.models.conformer.features:KaldiConfig",
        "mlperf": "speech.models.mlperf.features:MlperfFeaturesConfig",
        "fambench": "speech.models.mlperf.features:FambenchFeaturesConfig",
        "nemo": "speech.models.parakeet.features:NemoFeaturesConfig",
        "nemotron": "speech.models.nemotron.features:NemotronFeaturesConfig",
        "qwen3-asr": "speech.models.qwen3_asr.features:Qwen3AsrFeaturesConfig",
        "seamless": "speech.models.w2v_bert.features:SeamlessConfig",
        "tfasr": "speech.models.tfasr.features:TfasrFeaturesConfig",
        "whisper": "speech.models.whisper.features:WhisperFeaturesConfig",
        "wav2vec2": "speech.models.wav2vec2.features:Wav2Vec2Config",
        "wav2vec2-convolutions": "speech.models.wav2vec2.features:ConvolutionsConfig",
    },
)
ENCODERS = Registry(
    "encoder",
    {
        "conformer": "speech.models.conformer.encoder:ConformerConfig",
        "fastconformer": "speech.models.parakeet.encoder:FastConformerConfig",
        "nemotron": "speech.models.nemotron.encoder:NemotronConfig",
        "lstm": "speech.models.mlperf.networks:LSTMEncoderConfig",
        "qwen3-asr": "speech.models.qwen3_asr.encoder:Qwen3AsrEncoderConfig",
        "tfasr": "speech.models.tfasr.encoder:TfasrEncoderConfig",
        "whisper": "speech.models.whisper.encoder:WhisperEncoderConfig",
        "wav2vec2": "speech.models.wav2vec2.encoder:Wav2Vec2EncoderConfig",
        "w2v-bert": "speech.models.w2v_bert.encoder:W2vBertConfig",
    },
)
HEADS = Registry(
    "head",
    {
        "transducer": "speech.heads.transducer.head:TransducerConfig",
        "tdt": "speech.heads.transducer.head:TdtConfig",
        "ctc": "speech.heads.ctc.head:CtcConfig",
        "prompted": "speech.models.nemotron.head:PromptedConfig",
        "attention": "speech.heads.autoregressive.head:AttentionConfig",
        "llm": "speech.heads.llm.head:LlmConfig",
    },
)
PREDICTORS = Registry(
    "predictor",
    {
        "stateless": "speech.heads.transducer.predictors:StatelessConfig",
        "lstm": "speech.heads.transducer.predictors:LSTMPredictorConfig",
        "mlperf": "speech.models.mlperf.networks:MlperfPredictorConfig",
        "tfasr": "speech.models.tfasr.predictor:TfasrPredictorConfig",
    },
)
# By the `kind` in a tokenizer's file.
TOKENIZERS = Registry(
    "tokenizer",
    {
        "llm": "speech.heads.llm.tokenizer:LlmTokenizer",
        "qwen3-asr": "speech.models.qwen3_asr.tokenizer:Qwen3AsrTokenizer",
        "symbols": "data.tokenizers.characters:Symbols",
        "whisper": "speech.models.whisper.tokenizer:WhisperTokenizer",
    },
)
PROMPT_FORMATS = Registry(
    "prompt format",
    {
        "llm": "speech.heads.llm.prompt:NamingPromptFormat",
        "qwen3-asr": "speech.models.qwen3_asr.prompt:Qwen3AsrPromptFormat",
        "whisper": "speech.models.whisper.prompt:WhisperPromptFormat",
    },
)
# By the kind of a recogniser's encoder.
HUGGING_FACE_EXPORTERS = Registry(
    "Hugging Face exporter",
    {
        "fastconformer": "speech.models.parakeet.hf_exporter:ParakeetExporter",
        "nemotron": "speech.models.nemotron.hf_exporter:NemotronExporter",
        "qwen3-asr": "speech.models.qwen3_asr.exporter:Qwen3AsrExporter",
        "whisper": "speech.models.whisper.exporter:WhisperExporter",
        "wav2vec2": "speech.models.wav2vec2.exporter:Wav2Vec2Exporter",
        "w2v-bert": "speech.models.w2v_bert.exporter:W2vBertExporter",
    },
)
NEMO_WRITERS = Registry(
    "NeMo writer",
    {
        "fastconformer": "speech.models.parakeet.nemo_exporter:parakeet_in_nemo",
        "nemotron": "speech.models.nemotron.nemo_exporter:nemotron_in_nemo",
    },
)
SHERPA_MODELS = Registry(
    "sherpa-onnx model",
    {
        "nemotron": "speech.models.nemotron.sherpa:sherpa_model",
        "qwen3-asr": "speech.models.qwen3_asr.sherpa:sherpa_model",
        "whisper": "speech.models.whisper.sherpa:sherpa_model",
        "wav2vec2": "speech.models.wav2vec2.exporter:sherpa_model",
        "w2v-bert": "speech.models.w2v_bert.exporter:sherpa_model",
    },
)
# By `encoder.att_context_style` in the config of a `.nemo` file.
NEMO_READERS = Registry(
    "NeMo reader",
    {
        "regular": "speech.models.parakeet.nemo_importer:describe_parakeet",
        "chunked_limited": "speech.models.nemotron.nemo_importer:describe_nemotron",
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
        "hub-dataset": "data.corpus.readers.hub_datasets:HubDatasetReader",
        "kaldi": "data.corpus.readers.kaldi:KaldiReader",
        "lhotse-shar": "data.corpus.readers.lhotse:SharReader",
        "nemo-tarred": "data.corpus.readers.nemo:TarredReader",
        "tar": "data.corpus.readers.shards:TarReader",
        "arrow": "data.corpus.readers.hugging_face:ArrowReader",
        "saved-dataset": "data.corpus.readers.hugging_face:SavedDatasetReader",
        "tfrecord": "data.corpus.readers.shards:TfrecordReader",
        "shard-folder": "data.corpus.readers.folders:ShardFolderReader",
        "librispeech": "data.corpus.readers.folders:LibriSpeechReader",
        "transcripts": "data.corpus.readers.beside:TranscriptsReader",
        "manifest-folder": "data.corpus.readers.folders:ManifestFolderReader",
        "splits": "data.corpus.readers.folders:SplitsReader",
        "metadata-folders": "data.corpus.readers.folders:MetadataFoldersReader",
        "table-folder": "data.corpus.readers.folders:TableFolderReader",
        "other-transcripts": "data.corpus.readers.beside:OtherTranscriptsReader",
        "nist-folder": "data.corpus.readers.beside:NistFolderReader",
        "untranscribed": "data.corpus.readers.beside:UntranscribedReader",
        "class-folders": "data.corpus.readers.folders:ClassFoldersReader",
        "one-class": "data.corpus.readers.folders:OneClassReader",
        "one-file": "data.corpus.readers.beside:OneFileReader",
        "label-studio": "data.corpus.readers.label_studio:LabelStudioReader",
        "json": "data.corpus.readers.manifests:JsonReader",
        "ljspeech": "data.corpus.readers.manifests:LjSpeechReader",
        "table": "data.corpus.readers.manifests:TableReader",
    },
)
IMPORTERS = Registry(
    "importer",
    {
        "run": "run.importer:RunImporter",
        "peft": "importers.peft:PeftImporter",
        "whisper": "speech.models.whisper.importer:WhisperImporter",
        "wav2vec2": "speech.models.wav2vec2.importer:Wav2Vec2Importer",
        "w2v-bert": "speech.models.w2v_bert.importer:W2vBertImporter",
        "qwen3-asr": "speech.models.qwen3_asr.importer:Qwen3AsrImporter",
        "hf-parakeet": "speech.models.parakeet.hf_importer:ParakeetImporter",
        "hf-nemotron": "speech.models.nemotron.hf_importer:NemotronImporter",
        "hf-bert": "text.bert.importer:BertFolderImporter",
        "nemo": "speech.models.parakeet.nemo_importer:NemoImporter",
        "tensorflow": "text.bert.tensorflow:TensorFlowImporter",
        "paddle": "compat.ernie.paddle:PaddleImporter",
        "fluid": "compat.ernie.paddle:FluidImporter",
        "openai-whisper": "speech.models.whisper.openai_importer:OpenAiImporter",
        "mlperf": "compat.mlperf.checkpoint:MlperfImporter",
        "torch-bert": "text.bert.importer:BertFileImporter",
    },
)
EXPORTERS = Registry(
    "export format",
    {
        "onnx": "exporters.onnx:OnnxExporter",
        "sherpa-onnx": "speech.sherpa.exporter:SherpaExporter",
        "ggml": "speech.models.whisper.ggml_exporter:GgmlExporter",
        "ctranslate2": "speech.models.whisper.ctranslate2_exporter:CTranslate2Exporter",
        "litert": "exporters.litert:LiteRTExporter",
        "mediapipe": "exporters.mediapipe:MediaPipeExporter",
        "hf": "exporters.hugging_face:HuggingFaceExporter",
        "nemo": "speech.models.parakeet.nemo_exporter:NemoExporter",
        "elocute": "run.small_runs:SmallRunExporter",
    },
)
# Other programs' config files, by suffix.
CONFIG_READERS = {".txt": "elocute.compat.lingvo.params:apply_params"}
# Their names for our keys, which work in any config.
FOREIGN_KEYS = "elocute.compat.lingvo.names"
