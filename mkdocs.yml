site_name: autoencodertoolkit
site_description: AutoEncoderToolkit.jl in Python, on JAX

nav:
  - Home: index.md
  - Porting: porting.md
  - Models: models.md
  - More families: families.md
  - Training: training.md
  - Tables: tables.md
  - Files: files.md
  - Geometry: geometry.md
  - Performance: performance.md
  - Architecture: architecture.md
  - API: api.md

exclude_docs: |
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: false
            show_source: false
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
