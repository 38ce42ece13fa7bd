project:
  type: book
  output-dir: _book
  execute-dir: project
  post-render: python -m tools.site.finish _book

book:
  title: The Anatomy Lab
  subtitle: Trace, probe and steer a language model on your laptop
  search: true
  page-navigation: true
  chapters:
    - index.qmd
    - part: Looking inside
      chapters:
        - chapters/first-look.qmd
        - chapters/tracing.qmd
    - part: What can be read
      chapters:
        - chapters/auc.qmd
        - chapters/anatomy-lab.qmd
        - chapters/grouped-probes.qmd
        - chapters/controls.qmd
        - chapters/transfer.qmd
    - part: What the model uses
      chapters:
        - chapters/steering.qmd
        - chapters/doses.qmd
        - chapters/reading-is-not-causing.qmd
        - chapters/necessity.qmd
    - part: Inside a block
      chapters:
        - chapters/attention.qmd
        - chapters/replication.qmd
    - part: Your turn
      chapters:
        - chapters/your-own-concept.qmd
    - references.qmd
  appendices:
    - glossary.qmd
    - api.qmd
    - large-jobs.qmd
    - from-relm.qmd
    - workshop/README.md
    - workshop/message.md
    - workshop/setup.md
    - workshop/misconceptions.md
    - workshop/trouble.md

lang: en
bibliography: references.bib

# Every render runs every cell in a new kernel. Quarto's freeze and cache look only at a
# chapter's text, so they would miss a change of package, data or model.
execute:
  freeze: false
  cache: false
  daemon: false
  warning: false

filters:
  # Before Quarto reads the divs, or it would take `.solution` for a kind of proof.
  - at: pre-ast
    path: assets/lesson.lua
  - assets/offline.lua

format:
  html:
    theme:
      light: [assets/light.scss, assets/book.scss]
      dark: [assets/dark.scss, assets/book.scss]
    respect-user-color-scheme: true
    highlight-style: a11y
    html-math-method: mathml # MathJax and KaTeX come from the network
    include-after-body: assets/scrolling.html
    number-depth: 2
    toc-depth: 2
    code-overflow: scroll
    fig-format: retina
    fig-width: 6.4
    fig-height: 3.8
    fig-dpi: 96
    grid:
      body-width: 820px
      sidebar-width: 260px
      margin-width: 200px
      gutter-width: 1.2rem
