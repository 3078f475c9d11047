# What is public: each module's names, and each class's members. docs/api.md shows these and no
# others, in this order. Programs rely on them, so add to the list and do not take from it.

elocute:
  align:
  cache:
  check:
  compare:
  convert:
  convert_to_fluid:
  demo:
  evaluate:
  export:
  follow:
  from_label_studio:
  info:
  init:
  label:
  listen:
  lm:
  load:
  load_plugin:
  recipes:
  register:
  report:
  review:
  run_old_program:
  schema:
  serve:
  synthesize:
  to_label_studio:
  train:
  transcribe:
  transcribe_each:
  tune:
  Answer: [text, start, end, score]
  Answerer: [logits, answer, forward]
  AudioClassifier: [logits, classify, sample_rate, frame_seconds, device, encoded_lengths, features,
    forward]
  BestTrial: [run, metric, value, settings]
  CacheUsage: [path, limit, bytes]
  Callback: [on_start, on_step, on_log, on_validation, on_save, on_end, state_dict, load_state_dict]
  Comparison: [names, metric, by, groups, confusions, disagreements, examples, first, second,
    difference, interval, p_value, significant, resampled]
  CorpusReport: [examples, hours, seconds, speakers, formats, characters, problems, warnings,
    suspects]
  DecodeOptions:
  DecodeRequest: [beam, hot_words, head, language, translate, prompt, vad, lm, lm_weight, lm_bonus,
    rescore, rescore_weight]
  ElocuteError:
  Entity: [text, label, start, end, score]
  Evaluation: [metrics, worst, details, rows]
  Export: [files, record, remarks]
  MaskedLanguageModel: [fill_mask, pseudo_log_likelihoods, forward]
  ModelInfo: [name, components, weights, files, settings, recipe, checkpoints, complete,
    converted_from, written_by, started_from, untouched_validation, last_validation,
    best_validation, license, outcome]
  Prediction: [label, scores, score, labels]
  Punctuator: [punctuate_words, punctuate]
  Recognizer: [tokenizer, heads, head, recognize, transcribe, stream, sample_rate, frame_seconds,
    device, encoded_lengths, features, forward]
  Sample: [name, reference, output, errors, audio]
  Segment: [text, start, end, speaker, words]
  Stream: [text, words, ended_utterances, accept, finish]
  Suspect: [origin, path, text, heard, doubt]
  Tagger: [logits, tag_words, tag, forward]
  TextClassifier: [labels, device, logits, classify]
  TrainingState: [step, total_steps, epoch, stop, save, model, folder]
  Transcript: [text, words, alternatives, language, doubts, segments, confidence, srt, vtt]
  Word: [text, start, end, confidence, speaker]

elocute.extend:
  nested:
  Conditioning: [language, translate, prompt]
  Context: [seed, folder, device, shard]
  CorpusPath: [path, files, namesakes]
  DataConfig: [train, valid, valid_fraction, valid_max, skip_other_splits, batch_size,
    valid_batch_size, chunk_size, shuffle]
  DecodeConfig: [head, max_tokens, beam, hot_words, hot_word_bonus, whole_seconds, segment_seconds,
    vad, language, translate, prompt, guards]
  Encoder: [width, stride, chunking, forward, encode, output_lengths, blocks_to_shard, is_recurrent,
    initial_state, step]
  EncoderConfig: [kind, normalize, dropout, build]
  Example: [audio, text, origin, offset, duration, speaker, listed_seconds, channel, fields]
  ExportOptions: [int8, seconds, float16, calibration, quantize, data]
  Exporter: [has_fixed_shapes, quantizations, main_files, write]
  FeaturesConfig: [kind, sample_rate, trim_silence, build]
  Findings: [lines, facts, compare]
  Frontend: [bins, hop, frame_counts, input_device, stream, for_export, sample_audio, graph]
  FrozenModel: [model]
  Graph: [name, module, inputs, outputs, sample, is_quantizable, is_recurrent, metadata, feed]
  Head: [losses, token_rows, title, modules_by_name, token_patterns, loss, term_weights,
    training_losses, blocks_to_shard, frames_needed, start_from_prior, check_options, greedy_search,
    fused_search, start_search, beam_search, timed, scored, graphs, sherpa_model, export_facts]
  HeadConfig: [kind, weight, build]
  HeadOutput: [losses, logits, logit_lengths]
  Hypothesis: [tokens, frames, score, language, ends, log_probs, no_speech, mean_log_prob, may_loop]
  Importer: [recognizes, read]
  Location:
  Logger: [opened, training, validation]
  LoggerConfig: [kind, build]
  LossTermConfig: [kind, weight, build, loss]
  ModelConfig: [init]
  ModelPath: [name, path, with_progress, language, settings, fetch, model_type, torch_file]
  Needs: [key, holds, reason]
  OptimizerConfig: [name, lr, weight_decay, decay_vectors, lr_factors, clip_norm, schedule,
    warmup_steps, warmup_epochs, warmup_fraction, min_lr, max_lr, hold_epochs, epoch_decay,
    decay_start, half_life, build]
  Problem: [origin, reason, is_minor]
  Reader: [recognizes, read]
  Section:
  Shard: [index, count, of, gather]
  SimpleTaskConfig: [metrics, read, prepare, loss, scores]
  Source: [name, is_speech, settings, weights, files, origins, skipped, recipe, required, essential,
    untouched, pinned, progress, configure_run, run_files, fill]
  Targets: [tokens, lengths, conditioning, spans]
  Task: [model, steps_per_epoch, metrics, work_unit, can_validate, fingerprint, prepare, setup,
    initialize, batches, hardest_batches, terms, split, loss_sums, names, work, validate, blocks,
    tensor_parallel_plan]
  TaskConfig: [task, build_model, build_task, scorer, inherited, suitable_learning_rate, meaning_of,
    check_borrowed, graphs, fixed_graph, write_companions]
  Term: [weight, total]
  Tokenizer: [encode, decode, pieces]
  BLANK:
  FIXED:
  FREE:
  ORDER:
  SHAPE:

elocute.loss:
  forced_align:
  measure_skipping:
  pruned_transducer_loss:
  rnnt_loss:
  tdt_loss:
  transducer_loss:
  Alignment: [frames, log_probability]
  Skipping: [loss, error_bound, scored, differentiated]
