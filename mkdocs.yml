# `make docs` builds this. The navigation is read from docs/index.md.
site_name: ris-testbed
site_dir: build/manual
use_directory_urls: false # so that the pages open without a server
exclude_docs: |
  /generate/
  __pycache__/
hooks:
  - docs/generate/hooks.py
theme:
  name: material
  font: false # nothing is fetched from the internet
  features: [content.code.copy, navigation.footer]
validation:
  anchors: warn
markdown_extensions:
  - def_list
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # GitHub's anchors
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            preload_modules: [calibration, firmware_interface, sim]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
