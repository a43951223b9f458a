site_name: cumulant
site_description: Generalised linear models for Python and the command line
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

extra_css: [manual.css]
hooks: [scripts/mathml.py]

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
  - Start:
      - getting-started.md
      - coming-from.md
      - files.md
  - Write a model:
      - formulas.md
      - families.md
      - your-own-family.md
      - random-effects.md
      - panel-study.md
      - smooths.md
      - parts.md
      - designs.md
      - groups.md
  - Shrink and predict:
      - penalties.md
      - bayes.md
      - model-building.md
      - scores.md
      - scikit-learn.md
  - Report and hand over:
      - inference.md
      - effects.md
      - plots.md
      - tables.md
      - handing-over.md
  - Follow a whole study:
      - odds-study.md
      - claims-study.md
      - churn-study.md
  - Go large:
      - large-data.md
      - speed.md
  - Look something up:
      - command.md
      - api.md
      - warnings.md
      - limits.md
      - model-file.md
  - See how it works:
      - mathematics.md
      - solvers.md
      - architecture.md
