site_name: credax
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
hooks: [experiments/_site.py]
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            show_if_no_docstring: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
not_in_nav: tables/
nav:
  - Start here: index.md
  - Concepts: concepts.md
  - Credit in your own code: [estimators.md, games.md, bridge.md]
  - Training:
      [training.md, watching.md, tools.md, agents.md, environments.md, benchmarks.md, tasks.md, teams.md, judges.md, models.md, engine.md, scale.md]
  - Research: [reproduce.md, choosing.md, compare.md, extending.md, audit.md, experiments.md]
  - Logs: [attribute.md, log_formats.md]
  - Measurements: [results.md, speed.md]
  - Reference:
      [functions.md, methods.md, fits.md, config.md, options.md, commands.md, details.md, api/functions.md, api/classes.md]
  - Project: [development.md, CHANGELOG.md]
