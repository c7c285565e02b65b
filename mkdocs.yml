site_name: fastvision
site_dir: build/manual
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
hooks: [docs/hooks.py]
exclude_docs: "/*.py\n__pycache__"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/reference.py]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options: { warn_missing_types: false, warn_unknown_params: false } # tests check those
