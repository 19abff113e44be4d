# Turn it on with `uvx pre-commit install`. The checks themselves are listed in noxfile.py.
repos:
  - repo: local
    hooks:
      - id: lint
        name: style, types and the direction of imports
        entry: uvx nox -s lint
        language: system
        types_or: [python, toml]
        pass_filenames: false
