site_name: cumulant
site_description: Generalised linear models for Python and the command line
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

extra_css: [manual.css]
hooks: [scripts/api_page.py, scripts/mathml.py]

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

validation:
  anchors: warn
  omitted_files: warn

nav:
  - Home: index.md
  - getting-started.md
  - Coming from other tools: coming-from.md
  - Models:
      - formulas.md
      - families.md
      - your-own-family.md
      - random-effects.md
      - groups.md
      - smooths.md
      - parts.md
      - penalties.md
      - scikit-learn.md
      - bayes.md
      - solvers.md
  - A study:
      - inference.md
      - effects.md
      - designs.md
      - tables.md
      - model-building.md
      - scores.md
      - handing-over.md
      - plots.md
      - odds-study.md
      - claims-study.md
      - churn-study.md
      - panel-study.md
  - Data:
      - files.md
      - large-data.md
      - speed.md
  - Reference:
      - command.md
      - api.md
      - warnings.md
      - limits.md
      - model-file.md
  - Inside:
      - mathematics.md
      - architecture.md
