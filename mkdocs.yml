site_name: elocute
site_description: Adapt an open speech recogniser to your recordings, and ship it.
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Guides:
      - guides/transcribe.md
      - guides/adapt.md
      - guides/add-a-language.md
      - guides/new-words.md
      - guides/label.md
      - guides/calls.md
      - guides/from-scratch.md
      - guides/deploy.md
  - Help: [troubleshooting.md, limits.md, coming-from.md, older-programs.md, lingvo.md, model-maker.md]
  - Fine-tuning: [models.md, finetuning.md, forgetting.md, multilingual.md]
  - Data: [data.md, text.md, large-corpora.md]
  - Training: [training.md, runs.md, gpu.md, clusters.md, loss.md]
  - Using a model: [decoding.md, language-models.md, scoring.md, export.md, serving.md]
  - Other tasks: [pretraining.md, classifiers.md, tagging.md]
  - Programming: [python.md, extending.md, architecture.md]
  - Reference: [commands.md, config.md, formats.md, api.md, performance.md]
