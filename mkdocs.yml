site_name: qtorch
site_description: Hybrid quantum layers for PyTorch
use_directory_urls: false # so that the built site also opens from a disk
watch: [examples, qtorch]
hooks: [scripts/manual/pages.py]

theme:
  name: material
  font: false # the default fonts come from a third party's server
  icon: {logo: material/atom}
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light colours}
extra_css: [site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/manual/docstrings.py]
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false # several arguments may share one entry
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
not_in_nav: /benchmarks/*.md # benchmarks.md lists them

nav:
  - Start:
      - index.md
      - tutorial.md
      - choosing.md
      - conventions.md
      - glossary.md
      - Coming from another library:
          - torchquantum.md
          - pennylane.md
      - Examples:
          - Overview: examples.md
          - Speed up a TorchQuantum model: examples/torchquantum_speedup.md
          - Port from PennyLane: examples/pennylane_port.md
          - A Lightning project: examples/lightning_project.md
          - Forecast a series: examples/forecast_series.md
          - A layer of 100 qubits: examples/hundred_qubits.md
  - Circuits:
      - Writing circuits:
          - layers.md
          - gates.md
          - observables.md
          - dynamic.md
      - Training:
          - derivatives.md
          - optimisers.md
      - Real devices:
          - hardware.md
          - noise.md
      - Many wires:
          - wide.md
          - propagation.md
      - Running fast:
          - compiling.md
          - gpu.md
  - Methods:
      - hybrid.md
      - born.md
      - generative.md
      - sequence.md
      - separation.md
      - kernels.md
      - shadows.md
      - shadow_kernel.md
      - boltzmann.md
  - Experiments:
      - Running experiments:
          - experiments.md
          - reports.md
          - runs.md
          - scaling.md
      - Your own data:
          - tables.md
          - forecasting.md
          - sequence-classes.md
  - Results:
      - results/index.md
      - results/hybrid.md
      - results/tables.md
      - results/born.md
      - results/generative.md
      - results/contextual.md
      - results/separation.md
      - results/sequences.md
      - results/forecasting.md
      - results/kernels.md
      - results/shadows.md
      - results/boltzmann.md
  - Speed:
      - benchmarks.md
      - gpu-measurements.md
  - Reference:
      - reference/index.md
      - reference/qtorch.md
      - reference/circuits.md
      - reference/optim.md
      - reference/born.md
      - reference/sequence.md
      - reference/kernels.md
      - reference/shadows.md
      - reference/boltzmann.md
      - reference/baselines.md
      - reference/data.md
      - reference/tasks.md
      - reference/runs.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
