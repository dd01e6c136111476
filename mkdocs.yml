# For Zensical. Strict mode fails on a broken link, anchor, image or reference.
site_name: plumb-kernel
strict: true
use_directory_urls: false  # so that site/index.html works with no server
docs_dir: build/pages  # which docs/_build/repository.py fills

theme:
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/_build/signatures.py]
            filters: ["!^_", "^__(add|rshift)__$"]
            inherited_members: true
            merge_init_into_class: true
            members_order: [__all__, source]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Learn:
      - "Tutorial: programs": tutorial.md
      - "Tutorial: the kernel": kernel-tutorial.md
      - "Tutorial: the simulator": simulator-tutorial.md
      - The language in one page: in-one-page.md
      - Reuse: modules.md
      - Protocols: protocols.md
  - Do a job:
      - Call a program from Python: python.md
      - Test a program: testing.md
      - Chat: chat.md
      - Extract from tables and documents: data.md
      - Evaluate:
          - Cache, records and scores: evaluate.md
          - Find faults with made-up replies: explore.md
      - Scale out:
          - Durable runs and batches: durable.md
          - Temporal workers: distributed.md
      - Serve over MCP, and trace: integrations.md
      - Embed the kernel:
          - Transactions and channels: kernel.md
          - Agents and networks: kernel-agents.md
          - The simulator: simulator.md
      - Set up an editor: editors.md
      - The language server: language-server.md
  - Look up:
      - The language: language.md
      - Agents: agents.md
      - Tools: tools.md
      - Budgets: budgets.md
      - Model servers: servers.md
      - The command line: command-line.md
      - The journal format: journal-format.md
      - Changelog: source/CHANGELOG.md.md
      - Python API:
          - Programs: api/programs.md
          - Transactions and channels: api/kernel.md
          - Agents: api/agents.md
          - Networks: api/networks.md
          - Doors: api/doors.md
          - Simulator: api/simulator.md
          - Errors: api/errors.md
  - Understand:
      - Architecture: architecture.md
      - Analysis: analysis.md
      - Measurements: performance.md
