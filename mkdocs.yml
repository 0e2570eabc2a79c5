site_name: mlnet
site_description: Inference for multilayer networks, in the manner of statsmodels
theme: readthedocs
strict: true
validation:
  anchors: warn
exclude_docs: draw_figures.py
markdown_extensions: [tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            heading_level: 3
nav:
  - Quick start: index.md
  - Guides:
      - Models: guide.md
      - Data: data.md
      - Results: results.md
      - Testing for breaks: breaks.md
      - Who moved: movers.md
      - Reporting: reporting.md
      - Coming from fixest: fixest.md
      - Large data: large.md
  - Blockmodels:
      - Guide: blockmodels/guide.md
      - Mathematics: blockmodels/methods.md
      - Calibration: blockmodels/calibration.md
  - Examples:
      - Trade: examples/trade.md
      - Gravity: examples/gravity.md
      - Bike trips: examples/bikes.md
      - Mice: examples/mice.md
  - Reference:
      - Mathematics: methods.md
      - API: api.md
      - Calibration: calibration.md
      - The paper: paper.md
      - Performance: performance.md
  - Project:
      - Development: development.md
      - Changelog: changelog.md
