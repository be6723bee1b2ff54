site_name: cornu
site_dir: build/site
use_directory_urls: false # so that it can be read from disk
strict: true
validation: { anchors: warn }
theme: { name: readthedocs, highlightjs: false, navigation_depth: 2 }
hooks: [docs/reference.py]
exclude_docs: |
  /reference.py
  __pycache__
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
