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

nav:
  - Home: index.md
  - getting-started.md
  - Models:
      - formulas.md
      - families.md
      - your-own-family.md
      - penalties.md
      - scikit-learn.md
      - bayes.md
      - solvers.md
  - A study:
      - inference.md
  - Data:
      - files.md
      - large-data.md
  - Reference:
      - command.md
      - warnings.md
      - limits.md
      - model-file.md
