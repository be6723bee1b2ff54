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
markdown_extensions: [attr_list]
