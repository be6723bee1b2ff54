site_name: cornu
site_dir: build/site
use_directory_urls: false # so that it can be read from disk
strict: true
validation: { anchors: warn, nav: { omitted_files: warn } }
hooks: [docs/site/pages.py]
exclude_docs: |
  /site/*.py
  __pycache__
extra_css: [site/style.css]

theme:
  name: material
  font: false # the pages load nothing from elsewhere
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }
  features: [content.code.copy, navigation.footer, navigation.prune, navigation.tabs, search.highlight]

markdown_extensions: [admonition, pymdownx.details, pymdownx.superfences, { toc: { permalink: true } }]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site/docstrings.py]
            docstring_options: { warnings: false, returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
            line_length: 80

nav:
  - Start: [index.md, tutorial.md, coming-from-keras.md, CHANGELOG.md]
  - Guides:
      - guides/models.md
      - guides/data.md
      - guides/training.md
      - guides/fine-tuning.md
      - guides/custom-layers.md
      - guides/custom-training.md
      - guides/importing.md
      - guides/generation.md
      - guides/engines.md
      - guides/saving.md
      - guides/scaling.md
      - guides/compression.md
      - guides/deployment.md
  - In detail:
      - details/tensors.md
      - details/engines.md
      - details/input-pipelines.md
      - details/files.md
      - details/distribution.md
      - details/export.md
      - performance.md
  - Contributing: [CONTRIBUTING.md, architecture.md]
